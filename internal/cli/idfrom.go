package cli

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/internal/sqlfunc"
)

// idFlag is the value of --id-from.
type idFlag struct {
	find func(broker.Message) (string, error)
}

func (f *idFlag) UnmarshalText(text []byte) error {
	source, name, _ := strings.Cut(strings.TrimSpace(string(text)), ":")
	switch name = strings.TrimSpace(name); {
	case source == "header" && name != "":
		f.find = func(m broker.Message) (string, error) { return headerID(m, name) }
	case source == "json" && name != "":
		f.find = func(m broker.Message) (string, error) { return fieldID(m, name) }
	default:
		return fmt.Errorf("%q is not header:NAME or json:FIELD", text)
	}
	return nil
}

func headerID(m broker.Message, name string) (string, error) {
	value := m.Headers.Get(name)
	if len(value) == 0 {
		return "", fmt.Errorf("--id-from: the header %q is missing or empty", name)
	}
	return string(value), nil
}

// fieldID takes a string or a number, so that 42 and "42" are the same id.
func fieldID(m broker.Message, name string) (string, error) {
	var fields map[string]json.RawMessage
	if json.Unmarshal(sqlfunc.TrimBOM(m.Payload), &fields) != nil {
		return "", fmt.Errorf("--id-from: the payload is not a JSON object, so it has no field %q", name)
	}
	var text string
	if json.Unmarshal(fields[name], &text) == nil && text != "" {
		return text, nil
	}
	var number json.Number
	if json.Unmarshal(fields[name], &number) == nil && number != "" {
		return number.String(), nil
	}
	return "", fmt.Errorf("--id-from: the field %q is missing, empty, or neither a string nor a number", name)
}
