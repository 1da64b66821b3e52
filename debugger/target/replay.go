package target

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/inferior/driver"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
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
	tracer    *ptrace.Tracer
	recording *parts.Recording
	files     *unpack.Files
	// started says that the first replay, which opens where the user asked, has begun.
	started bool
}

// Launch starts the replay again, whatever program the client names.
func (r *replayed) Launch(gdbstub.Program) (gdbstub.ID, error) {
	if r.process() != nil {
		return 0, errors.New("the recording is being replayed already")
	}
	table := r.inspector.table
	var p *driver.Process
	engine, err := r.recording.Replay(r.tracer, parts.ReplayOptions{
		StopAtExit: r.config.StopAtExit, Notify: func(text string) { table.remark(p, text) },
	})
	if err != nil {
		return 0, err
	}
	p = table.driver.Add(engine)
	if !r.started {
		r.started = true
		if err := r.recording.GoToStart(engine); err != nil {
			return 0, errors.Join(err, table.driver.Kill(p))
		}
	}
	running := newProgram(p)
	running.replayed, running.executable, running.auxv = true, r.files.Shown(r.recording.Run.Executable()), r.recording.Run.Auxv()
	running.part = r.recording.Part.Part
	table.add(running).recording.bookmarks = slices.Clone(r.recording.Part.Bookmarks)
	return gdbstub.ID(p.PID), nil
}

func (r *replayed) commands() []gdbstub.MonitorCommand {
	return []gdbstub.MonitorCommand{
		{Name: "recording", Help: "show how the recorded history begins and ends", Run: forProcess(r.inspector.table, r.showEnds)},
	}
}

func (r *replayed) showEnds(*process, []string) (string, error) {
	part := r.recording.Part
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
		info.Name = p.past().ThreadName(ptrace.TID(thread.TID))
	}
	return info
}

func mappingAt(mappings []procfs.Mapping, addr arch.Addr) procfs.Mapping {
	if i := slices.IndexFunc(mappings, func(m procfs.Mapping) bool { return m.Contains(addr) }); i >= 0 {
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
			if shown := r.files.Shown(m.Path); library.Name != "" && m.Inode != 0 && (!path.IsAbs(library.Name) || shown != m.Path) {
				namespace.Libraries[i].Name = shown
			}
		}
	}
	return namespaces, err
}

// Open finds a file by the name that the kernel had for it, or by the one that the loader has, which may be a symbolic link's.
func (r *replayed) Open(name string) *io.SectionReader {
	mappings, name := r.mappings(), r.files.Original(path.Clean(name))
	if p := r.process(); p != nil {
		if addr, found := r.loadedAs(p, name); found {
			return r.file(mappingAt(mappings, addr).Inode)
		}
	}
	if i := slices.IndexFunc(mappings, func(m procfs.Mapping) bool { return m.Path == name }); i >= 0 {
		return r.file(mappings[i].Inode)
	}
	return cmp.Or(r.file(r.recording.Run.InodeNamed(name)), r.files.Linked(name))
}

func (r *replayed) file(inode uint64) *io.SectionReader {
	return cmp.Or(r.files.Patched(inode), r.recording.Run.File(inode))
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
