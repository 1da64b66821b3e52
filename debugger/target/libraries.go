package target

import (
	"debug/elf"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/linux/procfs"
)

// maxLinks bounds a walk along a list that the program may have corrupted.
const maxLinks = 1 << 16

// reader reads a process's words. After a failure it yields zeros, which end every list.
type reader struct {
	*program
	size arch.Addr // of a word
	err  error
}

func (p *program) reader() *reader {
	return &reader{program: p, size: arch.Addr(p.description().PointerSize)}
}

// Read implements arch.Memory.
func (r *reader) Read(addr arch.Addr, buffer []byte) error {
	if r.err == nil {
		_, r.err = r.underlying().ReadMemory(addr, buffer)
	}
	return r.err
}

// truncate drops what does not fit in a word.
func (r *reader) truncate(value arch.Addr) arch.Addr { return value & (1<<(8*r.size) - 1) }

func (r *reader) number(addr, size arch.Addr) arch.Addr {
	buffer := make([]byte, size)
	if r.Read(addr, buffer) != nil {
		return 0
	}
	return arch.Addr(arch.Word(buffer))
}

// word returns element i of an array of words.
func (r *reader) word(array arch.Addr, i arch.Addr) arch.Addr {
	return r.number(array+i*r.size, r.size)
}

func (r *reader) auxiliary(kind uint64) arch.Addr {
	return arch.Addr(procfs.ParseAuxv(r.auxv, r.is32Bit)[kind])
}

// segment finds one of the program's own, through the program headers that the kernel mapped.
func (r *reader) segment(kind elf.ProgType) (addr arch.Addr, found bool) {
	const atPhdr, atPhent, atPhnum = 3, 4, 5
	const vaddr = 2 // the index of p_vaddr, in either class
	headers, size := r.auxiliary(atPhdr), r.auxiliary(atPhent)
	var bias arch.Addr
	for i := range min(r.auxiliary(atPhnum), maxLinks) {
		switch header := headers + i*size; elf.ProgType(r.number(header, 4)) {
		case elf.PT_PHDR:
			bias = headers - r.word(header, vaddr)
		case kind:
			addr, found = r.word(header, vaddr), true
		}
	}
	return addr + bias, found
}

// LibrariesSlot returns where the address of r_debug is kept. That is 0 until the loader has run.
func (i inspector) LibrariesSlot(pid gdbstub.ID) (arch.Addr, error) {
	return ask(i.table, pid, func(p *process) (arch.Addr, error) { return p.reader().debugSlot() })
}

func (r *reader) debugSlot() (arch.Addr, error) {
	entry, found := r.segment(elf.PT_DYNAMIC)
	for i := 0; found && i < maxLinks; i, entry = i+1, entry+2*r.size {
		switch elf.DynTag(r.word(entry, 0)) {
		case elf.DT_NULL:
			found = false
		case elf.DT_DEBUG:
			return entry + r.size, nil
		}
	}
	return 0, errors.Join(errors.New("the program has no DT_DEBUG entry"), r.err)
}

// Libraries returns the dynamic loader's lists. On an error, gdb looks for them by itself.
func (i inspector) Libraries(pid gdbstub.ID) ([]gdbstub.Namespace, error) {
	const rMap, rNext = 1, 5 // words of r_debug_extended
	return ask(i.table, pid, func(p *process) (namespaces []gdbstub.Namespace, err error) {
		r := p.reader()
		slot, err := r.debugSlot()
		anchor := r.word(slot, 0)
		seen := map[arch.Addr]bool{0: true}
		for err == nil && !seen[anchor] && len(namespaces) < maxLinks {
			seen[anchor] = true
			namespace := gdbstub.Namespace{Addr: anchor}
			namespace.Libraries, err = r.linkMaps(r.word(anchor, rMap))
			namespaces = append(namespaces, namespace)
			if r.number(anchor, 4) >= 2 {
				anchor = r.word(anchor, rNext)
			}
		}
		return namespaces, err
	})
}

func (r *reader) linkMaps(link arch.Addr) (libraries []gdbstub.Library, err error) {
	const lAddr, lName, lLd, lNext, lPrev = 0, 1, 2, 3, 4 // words of link_map
	for previous := arch.Addr(0); link != 0; previous, link = link, r.word(link, lNext) {
		if r.word(link, lPrev) != previous || len(libraries) == maxLinks {
			return nil, fmt.Errorf("the list of libraries is corrupt at %v", link)
		}
		name, _ := arch.ReadString(r.Engine.ReadMemory, r.word(link, lName), unix.PathMax) // a nameless entry is left out
		libraries = append(libraries, gdbstub.Library{Name: name, LinkMap: link, Base: r.word(link, lAddr), Dynamic: r.word(link, lLd)})
	}
	return libraries, r.err
}
