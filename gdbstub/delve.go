package gdbstub

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// delvePackets speaks to Delve, which knows the protocol only as lldb-server and rr have it.
type delvePackets struct {
	*link
	table    *table
	threads  *selection
	events   *eventFilter
	reporter *reporter
	monitor  *monitor

	// arrived, unless 0, is the thread that a restart has come to. The next resumption is only to hear of it.
	arrived     ID
	checkpoints []checkpoint
	lastID      int
}

// checkpoint is a bookmark, under the number and the note that Delve has for it.
type checkpoint struct {
	id          int
	when, where string
}

func (c checkpoint) bookmark() string { return fmt.Sprint("c", c.id) }

// featureTags hide the registers from Delve, which looks for them directly under the root of a description.
var featureTags = regexp.MustCompile(`</?feature[^>]*>`)

// delveSignals are how rr marks the ends of a history.
var delveSignals = map[Reason]syscall.Signal{HistoryBegin: 0, HistoryEnd: syscall.SIGKILL}

func (d *delvePackets) register(t *table) {
	d.table = t
	t.add("QThreadSuffixSupported", always, d.recognise)
}

// recognise knows Delve by its asking this before qSupported.
func (d *delvePackets) recognise(*wire.Args) error {
	if d.client.offers != (offers{}) || d.client.delve {
		return wire.ErrUnsupported
	}
	d.client.delve = true
	// It would take GDB's numbers for Linux's, and it passes every signal on anyway.
	for signal := syscall.Signal(1); signal <= lastSignal; signal++ {
		if signal != syscall.SIGTRAP {
			d.events.policy.Pass = append(d.events.policy.Pass, signal)
		}
	}
	for _, name := range []string{"vCont", "bc"} {
		resume := d.table.packets[name]
		d.table.add(name, resume.needs, func(args *wire.Args) error { return d.resumeOrArrive(resume.run, args) })
	}
	d.table.add("vRun", hasReverser, d.restart)
	d.table.add("qRRCmd", hasReverser, d.command)
	return wire.ErrUnsupported
}

// ask runs a monitor command, and returns the first line that it says.
func (d *delvePackets) ask(words ...string) (string, error) {
	var said strings.Builder
	err := d.monitor.obey(&said, words)
	line, _, _ := strings.Cut(said.String(), "\n")
	return line, err
}

func (d *delvePackets) restart(args *wire.Args) error {
	goal := "begin"
	if args.Expect(";").Accept(";") {
		goal = string(args.Hex())
	}
	if err := args.End(); err != nil {
		return err
	}
	said, err := d.ask("goto", goal)
	if err != nil {
		d.logError(err) // Delve shows no error's text
		return err
	}
	_, thread, _ := strings.Cut(said, ", thread ")
	_, err = fmt.Sscanf(thread, "%d", &d.arrived)
	return err
}

func (d *delvePackets) resumeOrArrive(resume handler, args *wire.Args) error {
	if d.arrived == 0 {
		return resume(args)
	}
	thread, err := d.threads.find(Thread{TID: d.arrived})
	d.arrived = 0
	if err == nil {
		clear(d.reporter.control.stops)
		d.reporter.report(&d.out, trapped(thread))
	}
	return err
}

// command serves qRRCmd:NAME:-1[:ARGUMENT].
func (d *delvePackets) command(args *wire.Args) error {
	name, argument := args.Expect(":").Until(":"), ""
	if args.Expect(":-1").Accept(":") {
		argument = string(args.Hex())
	}
	if err := args.End(); err != nil {
		return err
	}
	run, known := map[string]func(string) (string, error){
		"when":              func(string) (string, error) { return d.ask("when") },
		"checkpoint":        d.addCheckpoint,
		"info checkpoints":  d.listCheckpoints,
		"delete checkpoint": d.deleteCheckpoint,
	}[name]
	if !known {
		return wire.ErrUnsupported
	}
	reply, err := run(argument)
	d.out.Hex([]byte(reply))
	return err
}

func (d *delvePackets) addCheckpoint(where string) (string, error) {
	d.lastID++
	c := checkpoint{id: d.lastID, where: strings.Join(strings.Fields(where), " ")}
	said, err := d.ask("bookmark", c.bookmark())
	if err != nil {
		return "", err
	}
	_, c.when, _ = strings.Cut(said, " at ")
	d.checkpoints = append(d.checkpoints, c)
	return fmt.Sprintf("Checkpoint %d at %s", c.id, c.where), nil
}

func (d *delvePackets) listCheckpoints(string) (string, error) {
	list := "ID\tWhen\tWhere"
	for _, c := range d.checkpoints {
		list += fmt.Sprintf("\n%d\t%s\t%s", c.id, c.when, c.where)
	}
	return list, nil
}

func (d *delvePackets) deleteCheckpoint(id string) (string, error) {
	i := slices.IndexFunc(d.checkpoints, func(c checkpoint) bool { return fmt.Sprint(c.id) == id })
	if i < 0 {
		return fmt.Sprintf("there is no checkpoint %s", id), nil
	}
	_, err := d.ask("delete", "bookmark", d.checkpoints[i].bookmark())
	d.checkpoints = slices.Delete(d.checkpoints, i, i+1)
	return "Deleted checkpoint " + id, err
}
