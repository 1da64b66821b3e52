// Package manual makes the help, the man page and the shells' completions from the commands' own flags.
//
// A command's Example has the forms of its command line, and its Long any paragraphs that follow them.
// The man page is not cobra's, which is one page for each command, and whose libraries slow every start.
package manual

import (
	_ "embed" // for the man page
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"text/template"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// Help prints a command's usage and its options.
func Help(command *cobra.Command, _ []string) {
	fmt.Printf("Usage:\n  %s\n", strings.ReplaceAll(command.Example, "\n", "\n  "))
	for _, sub := range subcommands(command) {
		fmt.Printf("  backstep %-10s %s\n", sub.Name(), sub.Short)
	}
	if command.Long != "" {
		fmt.Printf("\n%s\n", command.Long)
	}
	fmt.Printf("\nOptions:\n%s", showOptionalValues(command.Flags().FlagUsages()))
}

// optionalValue is how pflag shows one: as `--chaos SEED[=random]`, though a separate word is not taken as the value.
var optionalValue = regexp.MustCompile(`(--[\w-]+) (\w+)\[=\w+\]`)

func showOptionalValues(usages string) string {
	return optionalValue.ReplaceAllStringFunc(usages, func(form string) string {
		return fmt.Sprintf("%-*s", len(form), optionalValue.ReplaceAllString(form, "$1[=$2]"))
	})
}

func subcommands(command *cobra.Command) []*cobra.Command {
	return slices.DeleteFunc(slices.Clone(command.Commands()), func(sub *cobra.Command) bool { return !sub.IsAvailableCommand() })
}

// Kinds are the things that Write can write.
var Kinds = []string{"man", "bash", "zsh", "fish"}

// Write writes one of Kinds. The completions are scripts that ask the binary.
func Write(out io.Writer, kind, version string, root *cobra.Command) error {
	switch kind {
	case "man":
		functions := template.FuncMap{"roff": escapeForRoff, "split": strings.Split, "option": describeOption, "flags": visibleFlags}
		page := template.Must(template.New(kind).Funcs(functions).Parse(manPage))
		return page.Execute(out, map[string]any{"Version": version, "Root": root, "Subcommands": subcommands(root)})
	case "bash":
		return root.GenBashCompletionV2(out, true)
	case "zsh":
		return root.GenZshCompletion(out)
	case "fish":
		return root.GenFishCompletion(out, true)
	}
	return fmt.Errorf("there is no %q to generate: choose one of %s", kind, strings.Join(Kinds, ", "))
}

//go:embed man.tmpl
var manPage string

func escapeForRoff(text string) string {
	text = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`).Replace(text)
	return regexp.MustCompile(`(?m)^\.`).ReplaceAllString(text, `\&$0`)
}

func visibleFlags(command *cobra.Command) (flags []*pflag.Flag) {
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden {
			flags = append(flags, flag)
		}
	})
	return flags
}

// describeOption returns the placeholder of a flag's Value, which a switch lacks, and its Help.
func describeOption(flag *pflag.Flag) struct{ Value, Help string } {
	value, help := pflag.UnquoteUsage(flag)
	if strings.HasPrefix(flag.Value.Type(), "bool") {
		value = ""
	} else if !slices.Contains([]string{"", "0", "[]"}, flag.DefValue) {
		help += " (default " + flag.DefValue + ")"
	}
	return struct{ Value, Help string }{value, help}
}

const choicesKey = "choices"

// Offer names the values that a shell is to offer for a flag.
func Offer[T ~string](flags *pflag.FlagSet, name string, values ...T) {
	var words []string
	for _, value := range values {
		words = append(words, string(value))
	}
	flags.Lookup(name).Annotations = map[string][]string{choicesKey: words}
}

// CompleteValues tells cobra what to offer for each flag's value: what Offer has named, or what its placeholder suggests.
// The commands cannot be run afterwards.
func CompleteValues(command *cobra.Command) {
	for _, flag := range visibleFlags(command) {
		choices, directive := flag.Annotations[choicesKey], cobra.ShellCompDirectiveNoFileComp
		switch value := describeOption(flag).Value; {
		case strings.Contains(value, "FILE"), value == "PATH":
			directive = cobra.ShellCompDirectiveDefault
		case value == "DIR":
			directive = cobra.ShellCompDirectiveFilterDirs
		case value == "PID":
			choices, _ = fs.Glob(os.DirFS("/proc"), "[0-9]*") // the pattern is valid
		}
		flag.Value = inert{flag.Value}
		_ = command.RegisterFlagCompletionFunc(flag.Name, cobra.FixedCompletions(choices, directive)) // the flag exists, and has none yet
	}
	for _, sub := range command.Commands() {
		CompleteValues(sub)
	}
}

// inert takes a flag's value and does nothing. Cobra parses the line that it completes, where --debug-file would empty a file.
type inert struct{ pflag.Value }

func (inert) Set(string) error { return nil }
