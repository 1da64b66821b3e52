// Package threadlocal finds a thread's block of a module's thread-local variables, in glibc's structures.
package threadlocal

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/backstep-dev/backstep/arch"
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

// Symbols are those whose addresses a Finder uses.
var Symbols = []string{moduleIDField, tlsOffsetField, slotListField, slotsField, loaderPointer}

// ErrNoBlock is the error of a thread that has not used any of the variables.
var ErrNoBlock = errors.New("the thread has not yet allocated this module's thread-local storage")

// maxLinks bounds a walk along a list that the program may have corrupted.
const maxLinks = 1 << 16

// Finder reads one process. After a failure it reads zeros, which end every list.
type Finder struct {
	Memory  arch.Memory
	ABI     *arch.ABI
	Symbols map[string]arch.Addr
	err     error
}

func (f *Finder) number(addr arch.Addr, size int) arch.Addr {
	buffer := make([]byte, size)
	if f.err == nil {
		f.err = f.Memory.Read(addr, buffer)
	}
	if f.err != nil {
		return 0
	}
	return arch.Addr(arch.Word(buffer))
}

// word returns element i of an array of words.
func (f *Finder) word(array, i arch.Addr) arch.Addr {
	return f.number(array+i*arch.Addr(f.ABI.WordSize), f.ABI.WordSize)
}

// field returns the address of a described field of the structure at base.
func (f *Finder) field(base arch.Addr, name string) arch.Addr {
	description := f.Symbols[name]
	if description == 0 && f.err == nil {
		f.err = fmt.Errorf("thread-local variables need glibc's symbol %s, which was not found", name)
	}
	return base + f.number(description+8, 4)
}

// LinkMap finds, on the loader's list in r_debug, the module whose dynamic section is at an address.
func (f *Finder) LinkMap(debug, dynamic arch.Addr) (arch.Addr, error) {
	const rMap, lLd, lNext = 1, 2, 3
	link := f.word(debug, rMap)
	for i := 0; link != 0 && i < maxLinks; i, link = i+1, f.word(link, lNext) {
		if f.word(link, lLd) == dynamic {
			return link, nil
		}
	}
	return 0, cmp.Or(f.err, errors.New("thread-local in a library that is not on the loader's first list"))
}

// Block returns a thread's block. linkMap is 0 in a static program.
func (f *Finder) Block(threadPointer, linkMap arch.Addr) (arch.Addr, error) {
	if threadPointer == 0 {
		return 0, ErrNoBlock
	}
	block, err := f.block(threadPointer, linkMap)
	return block, cmp.Or(f.err, err)
}

func (f *Finder) block(threadPointer, linkMap arch.Addr) (arch.Addr, error) {
	none := ^arch.Addr(0) >> (64 - 8*f.ABI.WordSize)
	// The dynamic thread vector has two words for each module, after two for its generation.
	vector := f.word(threadPointer, arch.Addr(f.ABI.DTVWord))
	if linkMap == 0 {
		return f.word(vector, 2), nil
	}
	module := f.word(f.field(linkMap, moduleIDField), 0)
	if module == 0 {
		return 0, errors.New("the module has no thread-local storage")
	}
	if offset := f.word(f.field(linkMap, tlsOffsetField), 0); offset != 0 && offset < none-1 {
		return threadPointer + arch.Addr(f.ABI.TLSDirection)*offset, nil
	}
	length := f.word(vector-arch.Addr(2*f.ABI.WordSize), 0)
	if module > length || f.word(vector, 0) < f.generation(module) {
		return 0, ErrNoBlock
	}
	if block := f.word(vector, 2*module); block != 0 && block != none {
		return block, nil
	}
	return 0, ErrNoBlock
}

// generation returns when a module was loaded. A thread's vector that is older may still have
// the block of an unloaded module of the same number. It is 0 before glibc 2.34.
func (f *Finder) generation(module arch.Addr) arch.Addr {
	const length, next = 0, 1 // words of dtv_slotinfo_list
	if f.Symbols[loaderPointer] == 0 || f.Symbols[slotListField] == 0 {
		return 0
	}
	list := f.word(f.field(f.word(f.Symbols[loaderPointer], 0), slotListField), 0)
	for i := 0; list != 0 && i < maxLinks; i, list = i+1, f.word(list, next) {
		count := f.word(list, length)
		if module < count {
			return f.word(f.field(list, slotsField), 2*module)
		}
		module -= count
	}
	return 0
}
