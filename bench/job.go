package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/onceward/onceward/internal/process"
)

// job is a contender at work. It runs until ctx ends, and returns what it can
// say of its own use of the machine. It returns sooner only with an error.
type job func(ctx context.Context) (sample, error)

// during runs measure while the jobs run, and adds up their samples.
func during(ctx context.Context, measure func(context.Context) (sample, error), jobs ...job) (sample, error) {
	if len(jobs) == 0 {
		return measure(ctx)
	}
	ctx, stop := context.WithCancel(ctx)
	var usage sample
	ended := make(chan error)
	go func() {
		var err error
		if usage, err = jobs[0](ctx); errors.Is(err, context.Canceled) {
			err = nil
		}
		stop()
		ended <- err
	}()
	s, err := during(ctx, measure, jobs[1:]...)
	stop()
	if jobErr := <-ended; jobErr != nil {
		return nil, jobErr
	}
	return s.plus(usage), err
}

// program is the job of running one of Onceward's programs. Its settings are the defaults, but for args.
func (d *database) program(name string, args ...string) job {
	return func(ctx context.Context) (sample, error) {
		p, err := d.start(name, args...)
		if err != nil {
			return nil, err
		}
		select {
		case <-p.Done():
		case <-ctx.Done():
		}
		s, err := usageOf(p)
		return s, errors.Join(stop(name, p), err)
	}
}

func (d *database) start(name string, args ...string) (*process.Process, error) {
	args = append([]string{"run", "--database", d.url(), "--broker", d.bench.kafka.URL}, args...)
	cmd := exec.Command(filepath.Join(d.bench.bin, name), args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "ONCEWARD_") })
	return process.Start(cmd, syscall.SIGKILL)
}

func stop(name string, p *process.Process) error {
	if code := p.Stop(syscall.SIGTERM); code != 0 || strings.Contains(p.Output(), "ERROR") {
		return fmt.Errorf("%s ended with status %d, having logged:\n%s", name, code, p.Output())
	}
	return nil
}

func usageOf(p *process.Process) (sample, error) {
	peak, err := peakMegabytes(p.Pid())
	if err != nil {
		return nil, err
	}
	cpu, err := cpuTime(p.Pid())
	return sample{memory: peak, ownCPU: float64(cpu.Microseconds())}, err
}
