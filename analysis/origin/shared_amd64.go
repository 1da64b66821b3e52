package origin

import (
	"errors"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86/dataflow"
)

var (
	errNoWriter   = errors.New("another process put it in shared memory, and none that is recorded is known to have")
	errLiveWriter = errors.New("another process put it in shared memory, and a live history has only this one: `backstep record` records them all")
)

// crossShared goes from where a process has found a subject in shared memory to the store that put it there.
func (w *walker) crossShared(s subject, reader place) (subject, write, error) {
	at := w.at
	if at.run == nil {
		return s, write{}, errors.Join(at.visit(reader), errLiveWriter)
	}
	store, err := at.run.LastWriter(at.tree.tracer, at.history.Position(), s.addresses(), func() error { return at.tree.poll(at.part) })
	if err == nil && store == nil {
		err = errNoWriter
	}
	if err = errors.Join(err, at.visit(reader)); err != nil {
		return s, write{}, err
	}
	w.note(Transfer, "through shared memory")
	if err := at.visit(place{store.Moment, store.TID}); err != nil {
		return s, write{}, err
	}
	inst, err := at.instruction()
	if err != nil {
		return s, write{}, err
	}
	s = s.movedTo(dataflow.InMemory(arch.Span(store.Addr, s.Len)))
	found, err := at.identify(s, inst)
	return s, found, err
}
