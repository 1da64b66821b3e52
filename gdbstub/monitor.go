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

func (s *session) monitorCommands() []MonitorCommand {
	return append([]MonitorCommand{
		{"help", "", "list these commands", s.monitorHelp},
		{"exit", "", "end the server: kill what it launched, and detach from the rest", s.monitorExit},
		{"set debug", "on|off", "log each resumption and stop", toggle(&s.options.Debug, "Debug output")},
		{"set remote-debug", "on|off", "log each packet", toggle(&s.options.DebugPackets, "Protocol debug output")},
		{"set debug-format", "all|none", "put the time on those lines", toggle(&s.options.Timestamps, "All extra debug format options")},
	}, s.target.Abilities().Monitor...)
}

func (s *session) monitor(args *wire.Args) error {
	words := strings.Fields(string(args.Expect(",").Hex()))
	if err := args.End(); err != nil {
		return err
	}
	var chosen MonitorCommand
	matched := 0
	for _, command := range s.monitorCommands() {
		name := strings.Fields(command.Name)
		if len(name) > matched && len(name) <= len(words) && slices.Equal(name, words[:len(name)]) {
			chosen, matched = command, len(name)
		}
	}
	err := errors.New("Unknown monitor command: `monitor help` lists them") //nolint:staticcheck // clients look for these words
	if matched > 0 {
		thread, _ := s.find(Thread{}) // zero if there is none
		err = chosen.Run(console{s}, thread, words[matched:])
	}
	if err != nil && !s.client.errorMessages {
		_, _ = fmt.Fprintln(console{s}, err)
	}
	return err
}

func (s *session) monitorHelp(out io.Writer, _ Thread, _ []string) error {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, command := range s.monitorCommands() {
		_, _ = fmt.Fprintf(table, "  %s %s\t%s\n", command.Name, command.Usage, command.Help) // a Builder does not fail
	}
	_ = table.Flush()
	_, err := io.WriteString(out, "The following monitor commands are available:\n"+text.String())
	return err
}

func (s *session) monitorExit(io.Writer, Thread, []string) error {
	s.exit = true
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
