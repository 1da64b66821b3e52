package target

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"sort"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/parts"
	"github.com/backstep-dev/backstep/recorder/unpack"
	"github.com/backstep-dev/backstep/trace/kernel"
)

// Replay is a part of a recording, and what kernel.StoredEntries gives for that process.
type Replay struct {
	Recording     *parts.Recording
	KernelEntries []kernel.Entry
	Files         *unpack.Files
}

// replayed stands in for those abilities that would take a recorded id or name to this machine's kernel.
type replayed struct {
	inspector
	*lifetime
	tracer *ptrace.Tracer
	// opened is the part that the user named, and stored has the others that have been read, by their numbers.
	opened *Replay
	stored map[int]*Replay
	// started says that the first replay, which opens where the user asked, has begun.
	started bool
}

// Launch starts the replay again, whatever program the client names.
func (r *replayed) Launch(gdbstub.Program) (gdbstub.ID, error) {
	if r.process() != nil {
		return 0, errors.New("the recording is being replayed already")
	}
	table, t := r.inspector.table, r.newTree()
	if err := t.open(t.shown); err != nil {
		return 0, err
	}
	p := table.driver.Add(t.shown.engine)
	if !r.started {
		r.started = true
		if err := r.opened.Recording.GoToStart(t.shown.engine); err != nil {
			return 0, errors.Join(err, table.driver.Kill(p))
		}
	}
	t.shown.program.Process = p
	added := table.add(t.shown.program)
	added.tree, added.recording.bookmarks = t, t.shown.Bookmarks
	return gdbstub.ID(p.PID), nil
}

func (r *replayed) newTree() *tree {
	t := &tree{open: r.openPart, next: map[*part]*part{}}
	for _, described := range r.opened.Recording.Parts() {
		each := &part{Part: described, image: described.Part}
		each.Bookmarks = slices.Clone(each.Bookmarks)
		if from := t.find(each.Origin.Part); from != nil && keepsImage(from, each) {
			each.image = from.image
		}
		t.parts = append(t.parts, each)
	}
	t.shown = t.find(r.opened.Recording.Part.Part)
	return t
}

func keepsImage(from, to *part) bool {
	return from.Executable == to.Executable && (to.Origin.Kind == recorder.Forked || to.Origin.Kind == recorder.Continued && to.Beginning != "")
}

// openPart starts the replay of a part, at its beginning.
func (r *replayed) openPart(opening *part) (err error) {
	opening.stored, err = r.read(opening)
	if err != nil {
		return err
	}
	recording := opening.stored.Recording
	engine, err := recording.Replay(r.tracer, parts.ReplayOptions{StopAtExit: r.config.StopAtExit, Notify: r.remark})
	if err != nil {
		return err
	}
	running := newProgram(nil)
	running.replayed, running.part = true, opening.number()
	running.executable, running.auxv = opening.stored.Files.Shown(recording.Run.Executable()), recording.Run.Auxv()
	opening.engine, opening.program = engine, running
	if p := r.process(); p != nil && wasRunning(opening) && wasRunning(p.tree.shown) && running.executable == p.executable && bytes.Equal(running.auxv, p.auxv) {
		p.tree.joinImages(opening.image, p.tree.shown.image) // a fork from before the recording divides them
	}
	return nil
}

func wasRunning(p *part) bool { return p.Beginning != "" }

func (r *replayed) remark(text string) {
	if p := r.process(); p != nil {
		r.inspector.table.remark(p.Process, text)
	}
}

// read checks a part, and unpacks what gdb needs of it, the first time that it is asked for.
func (r *replayed) read(wanted *part) (*Replay, error) {
	number := wanted.number()
	if number == r.opened.Recording.Part.Part {
		return r.opened, nil
	}
	if known := r.stored[number]; known != nil {
		return known, nil
	}
	messages := cmp.Or(r.config.Warnings, r.config.Log, io.Discard)
	sameProgram := wanted.image == r.process().tree.shown.image
	if sameProgram { // all has been said of its sources
		messages = io.Discard
	}
	recording, err := r.opened.Recording.Sibling(number, messages)
	if err != nil {
		return nil, err
	}
	stored := &Replay{Recording: recording}
	stored.KernelEntries, err = kernel.StoredEntries(recording.File, wanted.PID)
	if err == nil {
		stored.Files, err = recording.Unpack()
	}
	if err != nil {
		return nil, err
	}
	if script := stored.Files.Script(); script != "" && !sameProgram {
		_, _ = fmt.Fprintf(messages, "backstep: `source %s` has gdb show the recording's own sources for part %d\n", script, number) // there is nowhere else to say so
	}
	r.stored[number] = stored
	return stored, nil
}

// shown returns the part that the client sees.
func (r *replayed) shown() *Replay {
	if p := r.process(); p != nil {
		return p.tree.shown.stored
	}
	return r.opened
}

// close removes what was unpacked for the other parts. A nil one has nothing to remove.
func (r *replayed) close() (err error) {
	if r == nil {
		return nil
	}
	for _, stored := range r.stored {
		err = errors.Join(err, stored.Files.Close())
	}
	return err
}

func (r *replayed) commands() []gdbstub.MonitorCommand {
	return []gdbstub.MonitorCommand{
		{Name: "recording", Help: "show how the recorded history begins and ends", Run: forProcess(r.inspector.table, r.showEnds)},
	}
}

func (r *replayed) showEnds(*process, []string) (string, error) {
	part := r.shown().Recording.Part
	return fmt.Sprintf("begin    the program %s\nend      the program %s", cmp.Or(part.Beginning, "started"), part.Ending), nil
}

// process returns nil between one replay and the next.
func (r *replayed) process() *process {
	if processes := r.inspector.table.processes; len(processes) > 0 {
		return processes[0]
	}
	return nil
}

// currentThread returns the thread that runs where the replay stands.
func (r *replayed) currentThread() gdbstub.Thread {
	if p := r.process(); p != nil {
		return p.thread(p.history().Current())
	}
	return gdbstub.Thread{}
}

func (*replayed) Attach(gdbstub.ID) error {
	return errors.New("this stub replays a recording, and attaches to no process")
}

func (r *replayed) Detach(pid gdbstub.ID) error { return r.Kill(pid) }

// mappings returns those of the process, if there is one.
func (r *replayed) mappings() []procfs.Mapping {
	if p := r.process(); p != nil {
		return p.Engine.(parts.Replay).Mappings()
	}
	return nil
}

func (r *replayed) ThreadInfo(thread gdbstub.Thread) gdbstub.ThreadInfo {
	info := gdbstub.ThreadInfo{Core: -1, Handle: r.threadHandle(thread)}
	if p := r.process(); p != nil {
		info.Name = p.threadName(p.past().ThreadName(p.tid(thread)), p.tid(thread))
	}
	return info
}

func mappingAt(mappings []procfs.Mapping, addr arch.Addr) procfs.Mapping {
	if i := sort.Search(len(mappings), func(i int) bool { return addr < mappings[i].End }); i < len(mappings) && mappings[i].Contains(addr) {
		return mappings[i]
	}
	return procfs.Mapping{}
}

// Libraries gives whole paths to those that were loaded by relative ones, which gdb would look for on its own machine.
func (r *replayed) Libraries(pid gdbstub.ID) ([]gdbstub.Namespace, error) {
	namespaces, err := r.inspector.Libraries(pid)
	mappings := r.mappings()
	for _, namespace := range namespaces {
		for i, library := range namespace.Libraries {
			m := mappingAt(mappings, library.Dynamic)
			if shown := r.shown().Files.Shown(m.Path); library.Name != "" && m.Inode != 0 && (!path.IsAbs(library.Name) || shown != m.Path) {
				namespace.Libraries[i].Name = shown
			}
		}
	}
	if p := r.process(); p != nil {
		p.libraries.rename(p.Engine.(mappedFiles), namespaces, keepName)
	}
	return namespaces, err
}

// Open finds a file by the name that the kernel had for it, or by the one that the loader has, which may be a symbolic link's.
func (r *replayed) Open(name string) *io.SectionReader {
	mappings, name := r.mappings(), r.shown().Files.Original(path.Clean(name))
	if p := r.process(); p != nil {
		if addr, found := r.loadedAs(p, name); found {
			return r.file(mappingAt(mappings, addr).Inode)
		}
	}
	if i := slices.IndexFunc(mappings, func(m procfs.Mapping) bool { return m.Path == name }); i >= 0 {
		return r.file(mappings[i].Inode)
	}
	return cmp.Or(r.file(r.shown().Recording.Run.InodeNamed(name)), r.shown().Files.Linked(name))
}

func (r *replayed) file(inode uint64) *io.SectionReader {
	return cmp.Or(r.shown().Files.Patched(inode), r.shown().Recording.Run.File(inode))
}

// loadedAs returns an address in the library that the program knows by a name.
func (r *replayed) loadedAs(p *process, name string) (arch.Addr, bool) {
	const atBase = 7
	namespaces, _ := r.inspector.Libraries(gdbstub.ID(p.PID)) // none before the loader has run
	for _, namespace := range namespaces {
		for _, library := range namespace.Libraries {
			if path.Clean(library.Name) == name {
				return library.Dynamic, true
			}
		}
	}
	memory := p.reader()
	addr, found := memory.segment(elf.PT_INTERP)
	interpreter, _ := arch.ReadString(p.Engine.ReadMemory, addr, unix.PathMax) // a part of it matches nothing
	return memory.auxiliary(atBase), found && path.Clean(interpreter) == name
}
