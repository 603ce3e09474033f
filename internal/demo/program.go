package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/onceward/onceward/internal/process"
)

// program is the relay or the consumer.
type program struct {
	dir, name string
	args, env []string
	// killAt is the number of effects at which to kill it, and zero once that is done.
	killAt int

	process *process.Process
}

func (p *program) start() error {
	cmd := exec.Command(filepath.Join(p.dir, p.name), append([]string{"run"}, p.args...)...)
	cmd.Env = p.env
	started, err := process.Start(cmd, syscall.SIGKILL)
	if err == nil {
		p.process = started
	}
	return err
}

// tend kills and restarts the program if its time has come.
func (p *program) tend(stamp string, effects int) error {
	if p.process.Exited() {
		return fmt.Errorf("the %s exited by itself", p.name)
	}
	if p.killAt == 0 || effects < p.killAt {
		return nil
	}
	p.killAt = 0
	p.kill()
	fmt.Printf("%s  killed the %s with SIGKILL, and started another\n", stamp, p.name)
	if p.name == "consumer" {
		fmt.Println("        (the broker takes 6 seconds to give up on the old one)")
	}
	return p.start()
}

func (p *program) kill() { p.process.Stop(syscall.SIGKILL) }

// terminate returns an error unless the program exits with 0.
func (p *program) terminate() error {
	if code := p.process.Stop(syscall.SIGTERM); code != 0 {
		return fmt.Errorf("the %s exited with %d:\n%s", p.name, code, p.process.Output())
	}
	return nil
}
