package gdbstub

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// monitor serves gdb's `monitor`, with the server's own commands and the target's.
type monitor struct {
	*link
	threads *selection
}

func (m *monitor) register(t *table) { t.add("qRcmd", always, m.run) }

func (m *monitor) commands() []MonitorCommand {
	return append([]MonitorCommand{
		{"help", "", "list these commands", m.help},
		{"exit", "", "end the server: kill what it launched, and detach from the rest", m.endServer},
		{"set debug", "on|off", "log each resumption and stop", toggle(&m.options.Debug, "Debug output")},
		{"set remote-debug", "on|off", "log each packet", toggle(&m.options.DebugPackets, "Protocol debug output")},
		{"set skip-step", "on|off", "answer the next step without moving, so that gdb sees a stop after a jump", toggle(&m.skipStep, "Skipping the next step")},
		{"set debug-format", "all|none", "put the time on those lines", toggle(&m.options.Timestamps, "All extra debug format options")},
	}, m.target.Abilities().Monitor...)
}

func (m *monitor) run(args *wire.Args) error {
	words := strings.Fields(string(args.Expect(",").Hex()))
	if err := args.End(); err != nil {
		return err
	}
	err := m.obey(console{m.link}, words)
	if err != nil && !m.client.errorMessages {
		_, _ = fmt.Fprintln(console{m.link}, err)
	}
	return err
}

func (m *monitor) obey(out io.Writer, words []string) error {
	var chosen MonitorCommand
	matched := 0
	for _, command := range m.commands() {
		name := strings.Fields(command.Name)
		if len(name) > matched && len(name) <= len(words) && slices.Equal(name, words[:len(name)]) {
			chosen, matched = command, len(name)
		}
	}
	if matched == 0 {
		return errors.New("Unknown monitor command: `monitor help` lists them") //nolint:staticcheck // clients look for these words
	}
	thread, _ := m.threads.find(Thread{}) // zero if there is none
	return chosen.Run(out, thread, words[matched:])
}

func (m *monitor) help(out io.Writer, _ Thread, _ []string) error {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, command := range m.commands() {
		_, _ = fmt.Fprintf(table, "  %s %s\t%s\n", command.Name, command.Usage, command.Help) // a Builder does not fail
	}
	_ = table.Flush()
	_, err := io.WriteString(out, "The following monitor commands are available:\n"+text.String())
	return err
}

func (m *monitor) endServer(io.Writer, Thread, []string) error {
	m.exit = true
	return nil
}

var switchPositions = map[string]bool{
	"on": true, "1": true, "all": true, "timestamp": true, "off": false, "0": false, "none": false,
}

func toggle(flag *bool, subject string) func(io.Writer, Thread, []string) error {
	return func(out io.Writer, _ Thread, args []string) error {
		on, valid := switchPositions[strings.Join(args, " ")]
		if !valid {
			return errors.New("expected on or off")
		}
		*flag = on
		_, err := fmt.Fprintf(out, "%s %s.\n", subject, map[bool]string{true: "enabled", false: "disabled"}[on])
		return err
	}
}
