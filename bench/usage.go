package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/onceward/onceward/internal/retry"
)

// cpuTime returns the processor time of a process, and of the children that it has waited for.
func cpuTime(pid int) (time.Duration, error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0, err
	}
	afterName := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	var user, system, childUser, childSystem time.Duration
	_, err = fmt.Sscan(strings.Join(afterName[11:15], " "), &user, &system, &childUser, &childSystem)
	return (user + system + childUser + childSystem) * time.Second / 100, err
}

// familyTime is cpuTime with the children that still run. It counts again if one ends meanwhile.
func familyTime(pid int) (time.Duration, error) {
	for {
		children, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", pid))
		if err != nil {
			return 0, err
		}
		total, err := cpuTime(pid)
		for child := range strings.FieldsSeq(string(children)) {
			if err == nil {
				var own time.Duration
				id, _ := strconv.Atoi(child)
				own, err = cpuTime(id)
				total += own
			}
		}
		if !os.IsNotExist(err) && !errors.Is(err, syscall.ESRCH) {
			return total, err
		}
	}
}

// procValue returns what follows a name in a file of /proc that has "name: value" lines.
func procValue(path, name string) string {
	text, _ := os.ReadFile(path)
	if match := regexp.MustCompile(`(?m)^` + name + `\s*:\s*(.*?)( kB)?$`).FindSubmatch(text); match != nil {
		return string(match[1])
	}
	return ""
}

// peakMegabytes returns the most memory that a process has had resident.
func peakMegabytes(pid int) (float64, error) {
	kB, err := strconv.ParseFloat(procValue(fmt.Sprintf("/proc/%d/status", pid), "VmHWM"), 64)
	return kB * 1024 / 1e6, err
}

func hardware() string {
	kB, _ := strconv.ParseFloat(procValue("/proc/meminfo", "MemTotal"), 64)
	return fmt.Sprintf("%d cores of %s, %.0f GiB of memory", runtime.NumCPU(), procValue("/proc/cpuinfo", "model name"), kB/(1<<20))
}

// settle leaves nothing of earlier work for the machine to do: dirty pages, or a JVM's compiling.
func (b *bench) settle(ctx context.Context) error {
	if _, err := b.server.Exec(ctx, "CHECKPOINT"); err != nil {
		return err
	}
	syscall.Sync()
	debug.FreeOSMemory()

	const glance, patience = 200 * time.Millisecond, 10 * time.Second
	for began := time.Now(); time.Since(began) < scaled(b, patience); {
		before, err1 := idleTime()
		retry.Sleep(ctx, glance)
		after, err2 := idleTime()
		if err := errors.Join(err1, err2, ctx.Err()); err != nil || after-before >= time.Duration(runtime.NumCPU())*glance-glance/5 {
			return err
		}
	}
	b.disturbed++
	b.say("the machine is busy with something else")
	return nil
}

// idleTime returns how long all cores together have had nothing to do.
func idleTime() (time.Duration, error) {
	uptime, err := os.ReadFile("/proc/uptime")
	if err != nil {
		return 0, err
	}
	return time.ParseDuration(strings.Fields(string(uptime))[1] + "s")
}

// metered runs work, and adds to its sample what the database server spent on each of so many messages.
func (b *bench) metered(ctx context.Context, messages int, work func() (sample, error)) (sample, error) {
	if err := b.settle(ctx); err != nil {
		return nil, err
	}
	cpuBefore, walBefore, err := b.serverUsage(ctx)
	if err != nil {
		return nil, err
	}
	s, err := work()
	if err != nil {
		return nil, err
	}
	cpu, wal, err := b.serverUsage(ctx)
	s[serverCPU] = float64((cpu - cpuBefore).Microseconds()) / float64(messages)
	if total, ok := s[ownCPU]; ok {
		s[ownCPU] = total / float64(messages)
	}
	s[walBytes] = float64(wal-walBefore) / float64(messages)
	return s, err
}

func (b *bench) serverUsage(ctx context.Context) (cpu time.Duration, wal int64, err error) {
	if cpu, err = familyTime(b.postgres.Pid()); err != nil {
		return 0, 0, err
	}
	err = b.server.QueryRow(ctx, "SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint").Scan(&wal)
	return cpu, wal, err
}
