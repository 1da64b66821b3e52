//go:build amd64

// Package library keeps translations from one process for the next: in memory for a tree, and on disk between runs.
//
// Any translations are safe to offer to any process, since a page is compared before its blocks are used.
// So a Program only says which are likely to serve. Every failure here costs nothing but time.
package library

import (
	"slices"
	"sync"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
)

// maxHeld bounds the translations in memory.
const maxHeld = 128 << 20

// Program is what a process runs, and where.
type Program struct {
	Executable string
	// Entry and Loader are the addresses of its entry point and of the dynamic loader. Arena is that of its code cache.
	Entry, Loader, Arena arch.Addr
	// Randomized says that no later run will have those addresses.
	Randomized bool
}

type key struct {
	Program
	codecache.Variant
}

type holding struct {
	key
	translations *codecache.Translations // or nil
	unsaved      bool
}

// Library has the translations of some programs. Its zero value is ready, and any goroutine may use it.
type Library struct {
	mu sync.Mutex
	// held has the last to be used at its end.
	held []holding
	disk directory
}

type shelf struct {
	library *Library
	program Program
}

// Shelf returns that of a program.
func (l *Library) Shelf(program Program) codecache.Shelf { return shelf{l, program} }

func (s shelf) Get(variant codecache.Variant) *codecache.Translations {
	l, wanted := s.library, key{s.program, variant}
	l.mu.Lock()
	defer l.mu.Unlock()
	h, found := l.take(wanted)
	if !found && !wanted.Randomized {
		h.translations = l.disk.read(wanted)
	}
	l.hold(h)
	return h.translations
}

func (s shelf) Put(variant codecache.Variant, translations *codecache.Translations) {
	l := s.library
	l.mu.Lock()
	defer l.mu.Unlock()
	h, _ := l.take(key{s.program, variant})
	h.translations, h.unsaved = translations, !s.program.Randomized
	l.hold(h)
}

func (l *Library) take(wanted key) (_ holding, found bool) {
	i := slices.IndexFunc(l.held, func(h holding) bool { return h.key == wanted })
	if i < 0 {
		return holding{key: wanted}, false
	}
	h := l.held[i]
	l.held = slices.Delete(l.held, i, i+1)
	return h, true
}

func (l *Library) hold(latest holding) {
	const mostPrograms = 256
	l.held = append(l.held, latest)
	size := 0
	for i, h := range slices.Backward(l.held) {
		if h.translations != nil {
			size += h.translations.Size()
		}
		if size > maxHeld || len(l.held)-i > mostPrograms {
			l.save(l.held[:i+1])
			l.held = slices.Delete(l.held, 0, i+1)
			return
		}
	}
}

// Save writes what is new to disk.
func (l *Library) Save() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.save(l.held) {
		l.disk.trim()
	}
}

func (l *Library) save(held []holding) (some bool) {
	for i, h := range held {
		if h.unsaved {
			l.disk.write(h.key, h.translations)
			held[i].unsaved, some = false, true
		}
	}
	return some
}
