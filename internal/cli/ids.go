package cli

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/google/uuid"
	"golang.org/x/text/transform"

	"github.com/onceward/onceward/internal/shown"
)

const (
	maxIDs = 2_000_000
	// maxLine has room for a key of 1,000,000 bytes, each of them escaped.
	maxLine = 8 << 20
)

// outboxIDs returns the ids in args. For "-", it reads those in input: one a
// line, as the first word or as the field id of a JSON object.
func outboxIDs(args []string, input io.Reader) (ids []string, err error) {
	add := func(id string) error {
		parsed, err := uuid.Parse(strings.TrimSpace(id))
		if err != nil {
			return fmt.Errorf("%s is not a message id, which is a UUID", shown.Word(hideSecrets(id), 100))
		} else if len(ids) == maxIDs {
			return fmt.Errorf("more than %d ids: use --topic and --since instead", maxIDs)
		}
		ids = append(ids, parsed.String())
		return nil
	}
	for _, arg := range args {
		if arg != "-" {
			err = add(arg)
		} else {
			err = eachID(input, add)
		}
		if err != nil {
			return nil, usageError{err}
		}
	}
	return ids, nil
}

func eachID(input io.Reader, each func(string) error) error {
	lines := bufio.NewScanner(transform.NewReader(input, asSaved()))
	lines.Buffer(nil, maxLine)
	for n := 1; lines.Scan(); n++ {
		line := strings.TrimSpace(lines.Text())
		if line == "" {
			continue
		}
		object := struct{ ID string }{strings.Fields(line)[0]}
		var err error
		if line[0] == '{' {
			object.ID = ""
			err = json.Unmarshal([]byte(line), &object)
		}
		if err == nil {
			err = each(object.ID)
		}
		if err != nil {
			return fmt.Errorf("line %d of standard input: %w", n, err)
		}
	}
	if err := lines.Err(); err != nil {
		return fmt.Errorf("standard input: %w", err)
	}
	return nil
}
