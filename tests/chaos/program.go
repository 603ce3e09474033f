package main

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/onceward/onceward/internal/faultnet"
	"github.com/onceward/onceward/internal/process"
	"github.com/onceward/onceward/internal/retry"
)

// program is a relay or a consumer under a supervisor.
type program struct {
	name    string
	journal *journal
	command func() *exec.Cmd
	// database is its own way to PostgreSQL.
	database *faultnet.Proxy

	mu         sync.Mutex
	process    *process.Process // nil while it is meant to be down
	supervisor sync.WaitGroup
}

func (p *program) start() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.launch()
}

// launch needs p.mu.
func (p *program) launch() (err error) {
	if p.process, err = process.Start(p.command(), syscall.SIGKILL); err != nil {
		return err
	}
	running := p.process
	p.supervisor.Go(func() { p.supervise(running) })
	return nil
}

// supervise restarts a process that exits by itself. That is a finding, unless
// it was still starting: a program may refuse to start in the midst of a fault.
func (p *program) supervise(running *process.Process) {
	code := running.Wait()
	output := running.Output()
	p.journal.log(p.name, fmt.Sprintf("%s--- exit code %d\n", output, code))
	switch lines := strings.Split(strings.TrimSpace(output), "\n"); {
	case code <= 0 && p.current() != running: // as stop asked
		return
	case hasStarted(running) || code != 1:
		p.journal.find("%s exited with code %d: %s", p.name, code, lines[len(lines)-1])
	default:
		p.journal.say("%s did not start: %s", p.name, lines[len(lines)-1])
	}

	time.Sleep(time.Second) // as a supervisor does, lest it spin
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.process == running {
		if err := p.launch(); err != nil {
			p.journal.find("restart %s: %v", p.name, err)
		}
	}
}

func hasStarted(p *process.Process) bool { return strings.Contains(p.Output(), " started") }

// awaitStart is for the time before the faults, when there is no excuse for not starting.
func (p *program) awaitStart(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for running := p.current(); !hasStarted(running); {
		if running.Exited() || !retry.Sleep(ctx, 50*time.Millisecond) {
			return fmt.Errorf("%s did not start:\n%s", p.name, running.Output())
		}
	}
	return nil
}

func (p *program) current() *process.Process {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.process
}

// stop ends the program, for good unless start is called.
func (p *program) stop(signal syscall.Signal) {
	p.mu.Lock()
	running := p.process
	p.process = nil
	p.mu.Unlock()
	if running != nil {
		overdue := time.AfterFunc(patience, func() {
			p.journal.find("%s did not stop in %s", p.name, patience)
			running.Signal(syscall.SIGQUIT) // for its goroutines' stacks
		})
		defer overdue.Stop()
		running.Stop(signal)
	}
	p.supervisor.Wait()
}

func (p *program) kill(ctx context.Context, down time.Duration) error {
	p.stop(syscall.SIGKILL)
	retry.Sleep(ctx, down)
	return p.start()
}

func (p *program) freeze(ctx context.Context, d time.Duration) error {
	running := p.current()
	if running == nil {
		return fmt.Errorf("%s is not running", p.name)
	}
	running.Signal(syscall.SIGSTOP)
	retry.Sleep(ctx, d)
	running.Signal(syscall.SIGCONT)
	return nil
}
