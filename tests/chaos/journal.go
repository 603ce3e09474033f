package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/onceward/onceward/tests/chaos/checker"
)

// journal tells what happens, and keeps the evidence in a directory.
type journal struct {
	dir   string
	began time.Time

	mu       sync.Mutex
	findings []string
}

func newJournal() (*journal, error) {
	dir, err := os.MkdirTemp("", "onceward-chaos-")
	return &journal{dir: dir, began: time.Now()}, err
}

// say prints a line. It has the time of day, to be read beside the logs.
func (j *journal) say(format string, args ...any) {
	line := time.Now().Format("15:04:05.000 ") + fmt.Sprintf(format, args...) + "\n"
	fmt.Print(line)
	j.log("chaos", line)
}

// find records misbehaviour that a history does not show, such as a crash or a hang.
func (j *journal) find(format string, args ...any) {
	j.say("FINDING: "+format, args...)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.findings = append(j.findings, fmt.Sprintf(format, args...))
}

func (j *journal) allFindings() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.findings)
}

// log appends to the log of a program or server.
func (j *journal) log(name, text string) {
	file, err := os.OpenFile(filepath.Join(j.dir, name+".log"), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o644)
	if err == nil {
		_, err = file.WriteString(text)
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "chaos: keep a log:", err)
	}
}

func (j *journal) saveHistory(h *checker.History) error {
	file, err := os.Create(filepath.Join(j.dir, "history.json"))
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(file).Encode(h), file.Close())
}
