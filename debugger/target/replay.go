package target

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full"
	"github.com/backstep-dev/backstep/trace/kernel"
)

// replayed stands in for those of a Target's abilities that would take a recorded id or
// name to this machine's kernel.
type replayed struct {
	*Target
	run *full.Run
}

// Replay makes a recorded run the target's only program, and starts it. journal may be nil.
func (t *Target) Replay(run *full.Run, journal *kernel.Journal) error {
	r := replayed{t, run}
	t.journal = journal
	a := &t.abilities
	a.Processes, a.Inspector, a.Archive, a.Host, a.NonStop, a.Reverser, a.BranchTracer = r, r, r, nil, nil, t, t
	_, err := r.Launch(gdbstub.Program{})
	return err
}

// Launch starts the replay again, whatever program the client names.
func (r replayed) Launch(gdbstub.Program) (gdbstub.ID, error) {
	if len(r.processes) > 0 {
		return 0, errors.New("the recording is being replayed already")
	}
	var p *process
	engine, err := r.run.Replay(r.tracer, full.Config{
		StopAtExit: r.config.StopAtExit, Notify: func(text string) { r.remark(p, "backstep: %s", text) },
	})
	if err != nil {
		return 0, err
	}
	p = r.add(engine)
	p.replayed = true
	p.setImage(image{executable: r.run.Executable(), auxv: r.run.Auxv()})
	return p.pid, nil
}

func (replayed) Attach(gdbstub.ID) error {
	return errors.New("this stub replays a recording, and attaches to no process")
}

func (r replayed) Detach(pid gdbstub.ID) error { return r.Kill(pid) }

// mappings returns those of the process, if there is one.
func (r replayed) mappings() []procfs.Mapping {
	if len(r.processes) == 0 {
		return nil
	}
	return r.processes[0].engine.(*full.Process).Mappings()
}

func (r replayed) Mappings(gdbstub.ID) ([]gdbstub.Mapping, error) {
	return showMappings(r.mappings()), nil
}

func (r replayed) ThreadInfo(thread gdbstub.Thread) gdbstub.ThreadInfo {
	return gdbstub.ThreadInfo{Core: -1, Name: r.run.ThreadName(ptrace.TID(thread.TID)), Handle: r.threadHandle(thread)}
}

func mappingAt(mappings []procfs.Mapping, addr arch.Addr) procfs.Mapping {
	if i := slices.IndexFunc(mappings, func(m procfs.Mapping) bool { return m.Contains(addr) }); i >= 0 {
		return mappings[i]
	}
	return procfs.Mapping{}
}

// Libraries gives whole paths to those that were loaded by relative ones, which gdb would look for on its own machine.
func (r replayed) Libraries(pid gdbstub.ID) ([]gdbstub.Namespace, error) {
	namespaces, err := r.Target.Libraries(pid)
	mappings := r.mappings()
	for _, namespace := range namespaces {
		for i, library := range namespace.Libraries {
			if m := mappingAt(mappings, library.Dynamic); library.Name != "" && !path.IsAbs(library.Name) && m.Inode != 0 {
				namespace.Libraries[i].Name = m.Path
			}
		}
	}
	return namespaces, err
}

// Open finds a file by the name that the kernel had for it, or by the one that the loader has, which may be a symbolic link's.
func (r replayed) Open(name string) *io.SectionReader {
	mappings, name := r.mappings(), path.Clean(name)
	if len(r.processes) > 0 {
		p := r.processes[0]
		if strings.HasPrefix(name, fmt.Sprintf("/proc/%d/", p.pid)) && path.Base(name) == "maps" {
			text := formatMaps(mappings)
			return io.NewSectionReader(bytes.NewReader(text), 0, int64(len(text)))
		}
		if addr, found := r.loadedAs(p, name); found {
			return r.run.File(mappingAt(mappings, addr).Inode)
		}
	}
	if i := slices.IndexFunc(mappings, func(m procfs.Mapping) bool { return m.Path == name }); i >= 0 {
		return r.run.File(mappings[i].Inode)
	}
	return r.run.FileNamed(name)
}

// loadedAs returns an address in the library that the program knows by a name.
func (r replayed) loadedAs(p *process, name string) (arch.Addr, bool) {
	const atBase = 7
	namespaces, _ := r.Target.Libraries(p.pid) // none before the loader has run
	for _, namespace := range namespaces {
		for _, library := range namespace.Libraries {
			if path.Clean(library.Name) == name {
				return library.Dynamic, true
			}
		}
	}
	memory := p.reader()
	addr, found := memory.segment(elf.PT_INTERP)
	interpreter, _ := arch.ReadString(p.engine.ReadMemory, addr, unix.PathMax) // a part of it matches nothing
	return memory.auxiliary(atBase), found && path.Clean(interpreter) == name
}

// formatMaps writes what /proc/PID/maps had, from which gdb learns where the vDSO is.
func formatMaps(mappings []procfs.Mapping) (text []byte) {
	for _, m := range mappings {
		modes := []byte("rwxs")
		for i, set := range []bool{m.Prot&unix.PROT_READ != 0, m.Prot&unix.PROT_WRITE != 0, m.Prot&unix.PROT_EXEC != 0, m.Shared} {
			if !set {
				modes[i] = "---p"[i]
			}
		}
		text = fmt.Appendf(text, "%08x-%08x %s %08x 00:00 %d %s\n", uint64(m.Start), uint64(m.End), modes, m.Offset, m.Inode, strings.ReplaceAll(m.Path, "\n", `\012`))
	}
	return text
}
