//go:build amd64

package replay

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// restore returns a new clone that has a checkpoint's memory, and the files that it maps from
// disk. The clone gets the spare code cache, unless that is nil.
func restore(source Source, c *history.Checkpoint, spare *codecache.Cache) (*mapper, []*space.File, error) {
	h := source.History()
	if c.Clone == nil {
		if err := materialize(source, c); err != nil {
			return nil, nil, err
		}
	}
	m, err := forkMapper(h, c.Clone)
	if err != nil {
		return nil, nil, err
	}
	liftLimits(m.clone.TID)
	err = m.rebuild(c, func(mapping space.Mapping) bool {
		file := h.Files.Get(mapping.File)
		return !c.Image && slices.Contains(c.Absent, mapping.Range) || file != nil && file.Changed() && slices.Contains(c.OnDisk, file)
	})
	if err == nil && spare != nil {
		err = m.useCache(spare)
	}
	if err != nil {
		m.clone.Kill()
		return nil, nil, err
	}
	return m, slices.DeleteFunc(slices.Clone(c.OnDisk), (*space.File).Changed), nil
}

// materialize gives an image a clone: an empty process, which it fills.
func materialize(source Source, c *history.Checkpoint) error {
	empty := func() (*mapper, error) { return launchEmpty(source.History(), false) }
	fill := func(m *mapper, c *history.Checkpoint) error {
		return m.rebuild(c, func(mapping space.Mapping) bool { return !m.sealed(mapping) })
	}
	if file := source.File(); file != nil {
		empty, fill = file.emptyClone, file.loadImage
	}
	m, err := empty()
	if err != nil {
		return err
	}
	defer m.clone.Close()
	if err := fill(m, c); err != nil {
		m.clone.Kill()
		return err
	}
	c.Clone = m.clone
	return nil
}

// launchEmpty returns a new process that has nothing but the code cache.
func launchEmpty(h *history.History, randomize bool) (*mapper, error) {
	pid, err := h.Clones.Tracer.Launch(ptrace.Command{Path: "/proc/self/exe", Env: []string{}, Randomize: randomize})
	if err != nil {
		return nil, fmt.Errorf("start a process for replay, which needs /proc: %w", err)
	}
	m, err := newMapper(h, h.Clones.Adopt(pid))
	if err != nil {
		return nil, err
	}
	if err := m.empty(); err != nil {
		m.clone.Kill()
		return nil, err
	}
	return m, nil
}

// liftLimits keeps limits that the program has since raised, or that replay's own needs would break, from ending it.
func liftLimits(pid ptrace.TID) {
	for _, resource := range []int{unix.RLIMIT_STACK, unix.RLIMIT_AS, unix.RLIMIT_DATA, unix.RLIMIT_CPU} {
		var limit unix.Rlimit
		if unix.Prlimit(int(pid), resource, nil, &limit) == nil && limit.Cur != limit.Max {
			limit.Cur = limit.Max
			_ = unix.Prlimit(int(pid), resource, &limit, nil) // replay then fails only if it reaches the limit
		}
	}
}
