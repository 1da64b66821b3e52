package target

import (
	"errors"
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/ptrace"
)

// glibc describes its private structures to debuggers: each _thread_db_ symbol is three
// 32-bit numbers, a field's size in bits, its count, and its offset.
const (
	moduleIDField  = "_thread_db_link_map_l_tls_modid"
	tlsOffsetField = "_thread_db_link_map_l_tls_offset"
	slotListField  = "_thread_db_rtld_global__dl_tls_dtv_slotinfo_list"
	slotsField     = "_thread_db_dtv_slotinfo_list_slotinfo"
	loaderPointer  = "__nptl_rtld_global"
)

var tlsSymbols = []string{moduleIDField, tlsOffsetField, slotListField, slotsField, loaderPointer}

var errNoBlock = errors.New("the thread has not yet allocated this module's thread-local storage")

// locals finds thread-local variables.
type locals struct{ table *processTable }

// WantedSymbols lists the symbols that LocalStorage would use, and does not have.
func (l locals) WantedSymbols(pid gdbstub.ID) []string {
	p, err := l.table.find(pid)
	if err != nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(tlsSymbols), func(name string) bool { return p.symbols[name] != 0 })
}

// DefineSymbol takes the address of a wanted symbol.
func (l locals) DefineSymbol(pid gdbstub.ID, name string, addr arch.Addr) {
	if p, err := l.table.find(pid); err == nil && slices.Contains(tlsSymbols, name) {
		p.symbols[name] = addr
	}
}

// LocalStorage returns a thread's block of a module's thread-local variables.
func (l locals) LocalStorage(thread gdbstub.Thread, linkMap arch.Addr) (arch.Addr, error) {
	return ask(l.table, thread.PID, func(p *process) (arch.Addr, error) {
		regs, err := p.Engine.Registers(ptrace.TID(thread.TID))
		if err != nil {
			return 0, err
		}
		if regs.ThreadPointer() == 0 {
			return 0, errNoBlock
		}
		r := p.reader()
		block, err := r.localStorage(regs.ThreadPointer(), linkMap)
		if r.err != nil {
			err = r.err
		}
		return block, err
	})
}

// field returns the address of a described field of the structure at base.
func (r *reader) field(base arch.Addr, name string) arch.Addr {
	description := r.symbols[name]
	if description == 0 && r.err == nil {
		r.err = fmt.Errorf("thread-local variables need glibc's symbol %s, which the client does not have", name)
	}
	return base + r.number(description+8, 4)
}

func (r *reader) localStorage(threadPointer, linkMap arch.Addr) (arch.Addr, error) {
	none := r.truncate(^arch.Addr(0))
	// The dynamic thread vector has two words for each module, after two for its generation.
	vector := r.word(threadPointer, arch.Addr(r.arch().DTVWord))
	if linkMap == 0 {
		return r.word(vector, 2), nil
	}
	module := r.word(r.field(linkMap, moduleIDField), 0)
	if module == 0 {
		return 0, errors.New("the module has no thread-local storage")
	}
	if offset := r.word(r.field(linkMap, tlsOffsetField), 0); offset != 0 && offset < none-1 {
		return threadPointer + arch.Addr(r.arch().TLSDirection)*offset, nil
	}
	if length := r.word(vector-2*r.size, 0); module > length || r.word(vector, 0) < r.generation(module) {
		return 0, errNoBlock
	}
	if block := r.word(vector, 2*module); block != 0 && block != none {
		return block, nil
	}
	return 0, errNoBlock
}

// generation returns when a module was loaded. A thread's vector that is older may still have
// the block of an unloaded module of the same number. It is 0 before glibc 2.34.
func (r *reader) generation(module arch.Addr) arch.Addr {
	const length, next = 0, 1 // words of dtv_slotinfo_list
	if r.symbols[loaderPointer] == 0 || r.symbols[slotListField] == 0 {
		return 0
	}
	list := r.word(r.field(r.word(r.symbols[loaderPointer], 0), slotListField), 0)
	for i := 0; list != 0 && i < maxLinks; i, list = i+1, r.word(list, next) {
		count := r.word(list, length)
		if module < count {
			return r.word(r.field(list, slotsField), 2*module)
		}
		module -= count
	}
	return 0
}
