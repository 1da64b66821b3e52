// Package manual writes the man page and the shells' completions from the commands' own flags.
package manual

import (
	"embed"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"text/template"

	"github.com/spf13/pflag"
)

// Kinds are the things that Write can write.
var Kinds = []string{"man", "bash", "zsh", "fish"}

// Command is a subcommand, or with no Name the program without one.
type Command struct {
	Name, Summary string
	// Usage is what --help prints before the flags.
	Usage string
	Flags *pflag.FlagSet
}

//go:embed *.tmpl
var sources embed.FS

// Write writes one of Kinds. The first command is the one that has no name.
func Write(out io.Writer, kind, version string, commands []Command) error {
	if !slices.Contains(Kinds, kind) {
		return fmt.Errorf("there is no %q to generate: choose one of %s", kind, strings.Join(Kinds, ", "))
	}
	text, err := template.New(kind+".tmpl").Funcs(escapes).ParseFS(sources, kind+".tmpl")
	if err != nil {
		return err
	}
	return text.Execute(out, map[string]any{"Version": version, "Commands": commands, "Stub": commands[0], "Subcommands": commands[1:]})
}

var escapes = template.FuncMap{
	"join": strings.Join,
	"roff": func(text string) string {
		return controlLine.ReplaceAllString(strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`).Replace(text), `\&$0`)
	},
	// These two are for text within single quotes.
	"zsh":  strings.NewReplacer("'", `'\''`, `\`, `\\`, "[", `\[`, "]", `\]`, ":", `\:`).Replace,
	"fish": strings.NewReplacer("'", `\'`, `\`, `\\`).Replace,
}

var controlLine = regexp.MustCompile(`(?m)^\.`)

const choicesKey = "choices"

// Offer names the values that a shell is to offer for a flag.
func Offer[T ~string](flags *pflag.FlagSet, name string, values ...T) {
	var words []string
	for _, value := range values {
		words = append(words, string(value))
	}
	flags.Lookup(name).Annotations = map[string][]string{choicesKey: words}
}

// Option is a flag, as the templates see it.
type Option struct {
	Name, Short, Help string
	// Value is a placeholder such as FILE, or empty. One that is Optional has to follow an equals sign.
	Value    string
	Optional bool
	Choices  []string
}

// Options lists the command's flags, and --help.
func (c Command) Options() (options []Option) {
	c.Flags.VisitAll(func(flag *pflag.Flag) {
		o := Option{Name: flag.Name, Short: flag.Shorthand, Choices: flag.Annotations[choicesKey]}
		if o.Value, o.Help = pflag.UnquoteUsage(flag); strings.HasPrefix(flag.Value.Type(), "bool") {
			o.Value = ""
		} else if o.Optional = flag.NoOptDefVal != ""; flag.DefValue != "" && !slices.Contains([]string{"0", "0s", "[]"}, flag.DefValue) {
			o.Help += " (default " + flag.DefValue + ")"
		}
		if !flag.Hidden {
			options = append(options, o)
		}
	})
	return append(options, Option{Name: "help", Help: "print the usage and the options"})
}

// Required reports whether the next argument is the flag's value.
func (o Option) Required() bool { return o.Value != "" && !o.Optional }

// Completes says what to offer for the value: choices, file, directory, pid or nothing.
func (o Option) Completes() string {
	switch {
	case o.Choices != nil:
		return "choices"
	case strings.Contains(o.Value, "FILE"), o.Value == "PATH":
		return "file"
	}
	return map[string]string{"DIR": "directory", "PID": "pid"}[o.Value]
}

var usageForm = regexp.MustCompile(`^(Usage:)?\s*(backstep .*)?$`)

// Synopsis returns the forms of the command line, with which Usage begins.
func (c Command) Synopsis() (forms []string) {
	first, _, _ := strings.Cut(c.Usage, "\n\n")
	for line := range strings.SplitSeq(strings.TrimSpace(first), "\n") {
		if match := usageForm.FindStringSubmatch(line); match == nil && forms != nil {
			forms[len(forms)-1] += " " + strings.TrimSpace(line)
		} else if match != nil && match[2] != "" {
			forms = append(forms, match[2])
		}
	}
	return forms
}

// Paragraphs returns the rest of Usage.
func (c Command) Paragraphs() []string { return strings.Split(strings.TrimSpace(c.Usage), "\n\n")[1:] }
