package cli

import (
	"fmt"
	"strings"

	"github.com/alecthomas/kong"
)

type completionCommand struct {
	Shell string `arg:"" help:"bash, zsh or fish." enum:"bash,zsh,fish"`
}

// The script for bash, which zsh also runs. A flag's value is completed as a file's name.
const bashCompletion = `_onceward_%[1]s() {
	local word=${COMP_WORDS[COMP_CWORD]} words='%[2]s' before
	for before in "${COMP_WORDS[@]:1:$((COMP_CWORD - 1))}"; do
		case $before in
%[3]s		esac
	done
	COMPREPLY=($(compgen -W "$words" -- "$word"))
}
complete -o default -F _onceward_%[1]s %[1]s`

func (c *completionCommand) Run(parsed *kong.Context, env *environment) error {
	script := bashScript(parsed.Model)
	switch c.Shell {
	case "zsh":
		script = "autoload -U +X compinit bashcompinit && { (( $+functions[compdef] )) || compinit; } && bashcompinit\n" + script
	case "fish":
		script = fishScript(parsed.Model)
	}
	return report(env, map[string]string{"shell": c.Shell, "script": script}, script)
}

func bashScript(program *kong.Application) string {
	var commands []string
	var cases strings.Builder
	for _, command := range program.Children {
		commands = append(commands, command.Name)
		fmt.Fprintf(&cases, "\t\t%s) words='%s'; break ;;\n", command.Name, strings.Join(wordsAfter(command), " "))
	}
	return fmt.Sprintf(bashCompletion, program.Name, strings.Join(append(commands, wordsAfter(program.Node)...), " "), cases.String())
}

func wordsAfter(command *kong.Node) (words []string) {
	for _, flags := range command.AllFlags(true) {
		for _, flag := range flags {
			words = append(words, "--"+flag.Name)
		}
	}
	for _, argument := range command.Positional {
		if argument.Enum != "" {
			words = append(words, argument.EnumSlice()...)
		}
	}
	return words
}

func fishScript(program *kong.Application) string {
	quote := strings.NewReplacer(`\`, `\\`, "'", `\'`).Replace
	var lines []string
	add := func(condition, what, help string) {
		lines = append(lines, fmt.Sprintf("complete -c %s -n '%s' %s -d '%s'", program.Name, condition, what, quote(help)))
	}
	addFlags := func(condition string, command *kong.Node) {
		for _, flag := range command.Flags {
			if flag.IsBool() {
				add(condition, "-l "+flag.Name, flag.Help)
			} else {
				add(condition, "-r -l "+flag.Name, flag.Help)
			}
		}
	}
	addFlags("true", program.Node)
	for _, command := range program.Children {
		add("__fish_use_subcommand", "-f -a "+command.Name, command.Help)
		addFlags("__fish_seen_subcommand_from "+command.Name, command)
	}
	return strings.Join(lines, "\n")
}
