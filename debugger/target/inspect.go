package target

import (
	"encoding/binary"
	"fmt"
	"os"
	"strings"

	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/linux/osdata"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// inspector tells what the operating system knows of a live process.
type inspector struct{ table *processTable }

// Executable returns the path of a process's program.
func (i inspector) Executable(pid gdbstub.ID) (string, error) {
	return ask(i.table, pid, func(p *process) (string, error) { return p.executable, nil })
}

// Auxv returns the auxiliary vector that the program started with.
func (i inspector) Auxv(pid gdbstub.ID) ([]byte, error) {
	return ask(i.table, pid, func(p *process) ([]byte, error) { return p.auxv, nil })
}

// Mappings returns what the process has mapped, where the user is.
func (i inspector) Mappings(pid gdbstub.ID) ([]gdbstub.Mapping, error) {
	maps, err := ask(i.table, pid, func(p *process) ([]procfs.Mapping, error) {
		if past := p.past(); past != nil {
			return past.Layout(), nil
		}
		return procfs.Maps(p.AnyThread())
	})
	return showMappings(maps), err
}

func showMappings(maps []procfs.Mapping) (mappings []gdbstub.Mapping) {
	for _, m := range maps {
		granted := strings.ReplaceAll(m.Modes()[:len("rwx")], "-", "")
		mappings = append(mappings, gdbstub.Mapping{Range: m.Range, Permissions: granted, Name: m.Path})
	}
	return mappings
}

// ThreadInfo describes a thread. In the past it has no core.
func (i inspector) ThreadInfo(thread gdbstub.Thread) gdbstub.ThreadInfo {
	info := gdbstub.ThreadInfo{Core: -1, Handle: i.threadHandle(thread)}
	p, err := i.table.find(thread.PID)
	if err != nil {
		return info
	}
	tid := p.tid(thread)
	if past := p.past(); past != nil {
		info.Name = past.ThreadName(tid)
	} else if stat, err := procfs.ReadThreadStat(p.PID, tid); err == nil {
		info.Name, info.Core = stat.Name, stat.Core
	}
	info.Name = p.threadName(info.Name, tid)
	return info
}

func (i inspector) threadHandle(thread gdbstub.Thread) []byte {
	p, err := i.table.find(thread.PID)
	if err == nil && !p.Runs(p.tid(thread)) {
		if regs, err := p.Engine.Registers(p.tid(thread)); err == nil && regs.ThreadPointer() != 0 {
			return binary.LittleEndian.AppendUint64(nil, uint64(regs.ThreadPointer()))[:p.description().PointerSize]
		}
	}
	return nil
}

// host shows the machine that the stub runs on.
type host struct{ table *processTable }

func (h host) Root(pid gdbstub.ID) (string, error) {
	tid := ptrace.TID(pid)
	if p, err := h.table.find(pid); err == nil {
		tid = p.AnyThread()
	}
	dir := fmt.Sprintf("/proc/%d/", tid)
	theirs, err := os.Readlink(dir + "ns/mnt")
	// Paths in /proc are relative to the reader's root, so a mere chroot changes nothing.
	if ours, _ := os.Readlink("/proc/self/ns/mnt"); err != nil || theirs == ours {
		return "", nil
	}
	return dir + "root", nil
}

func (host) Table(kind string) ([]string, [][]string) { return osdata.Table(kind) }
