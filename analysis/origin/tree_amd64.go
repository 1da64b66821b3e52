package origin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/analysis/calls"
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full"
	"github.com/backstep-dev/backstep/recorder/parts"
)

// part is a history that is being explored.
type part struct {
	recorder.Part
	history *full.Explorer
	// release ends the exploring.
	release func() error
	run     parts.Run // nil for a live history
	files   symbols.Stored
	sources *sources

	library  symbols.Library
	mappings []procfs.Mapping
	code     *code
}

// liveFiles are those of a live history, whose debug files are on this machine.
type liveFiles struct{ *full.Explorer }

func (liveFiles) DebugFiles(uint64) []symbols.Kept { return nil }

// program returns the code that is mapped now.
func (p *part) program() *code {
	mappings := slices.DeleteFunc(p.history.Mappings(), func(m procfs.Mapping) bool { return m.Prot&unix.PROT_EXEC == 0 })
	if p.code == nil || !slices.Equal(mappings, p.mappings) {
		space, _ := p.library.ReadStored(mappings, p.Executable, p.history, p.files) // without it there are only addresses
		p.mappings = mappings
		p.code = &code{Space: cmp.Or(space, new(symbols.Space)), executable: p.Executable, functions: map[arch.Addr]*function{}}
	}
	return p.code
}

func (p *part) close() error {
	p.library.Close()
	return p.release()
}

// tree is the parts that a chain can cross to. They are a recording's, or a live process's lineage.
type tree struct {
	recording *parts.Recording // or nil
	lineage   []Ancestor
	tracer    *ptrace.Tracer
	transfers *calls.Transfers
	ctx       context.Context
	poll      func(*part) error
	// opened has the user's part first, and then the others with the latest used last.
	opened []*part
}

// maxReplays bounds the memory that other parts take.
const maxReplays = 2

// add takes in a history. Its recording is nil if it is live.
func (t *tree) add(history full.Explorable, info recorder.Part, recording *parts.Recording) (*part, error) {
	explorer, err := history.Explore()
	if err != nil {
		return nil, err
	}
	p := &part{Part: info, history: explorer, release: explorer.Close, files: liveFiles{explorer}, sources: &sources{}}
	if recording != nil {
		p.run, p.files, p.sources.run = recording.Run, recording.Run, recording.Run
	}
	explorer.Poll = func() error { return t.poll(p) }
	t.opened = append(t.opened, p)
	return p, nil
}

// open returns a part by its number. That may close any other but the user's, and the last that it returned.
func (t *tree) open(number int) (*part, error) {
	if i := slices.IndexFunc(t.opened, func(p *part) bool { return p.Part.Part == number }); i >= 0 {
		p := t.opened[i]
		if i > 0 {
			t.opened = append(slices.Delete(t.opened, i, i+1), p)
		}
		return p, nil
	}
	for _, other := range t.lineage {
		if history, explorable := other.History.(full.Explorable); explorable && other.Part.Part == number {
			return t.add(history, other.Part, nil)
		}
	}
	if t.recording == nil || number < 1 || number > len(t.recording.Parts()) {
		return nil, fmt.Errorf("part %d is not in this history", number)
	}
	if len(t.opened) > maxReplays {
		oldest := t.opened[1]
		t.opened = slices.Delete(t.opened, 1, 2)
		if err := oldest.close(); err != nil {
			return nil, err
		}
	}
	recording, err := t.recording.Sibling(number, io.Discard)
	if err != nil {
		return nil, fmt.Errorf("part %d: %w", number, err)
	}
	replay, err := recording.Replay(t.tracer, parts.ReplayOptions{StopAtExit: true, Notify: func(string) {}})
	if err != nil {
		return nil, fmt.Errorf("part %d: %w", number, err)
	}
	p, err := t.add(replay.(full.Explorable), recording.Part, recording)
	if err != nil {
		return nil, errors.Join(err, replay.Kill())
	}
	p.release = replay.Kill
	return p, nil
}

func (t *tree) close() (err error) {
	for _, p := range t.opened {
		err = errors.Join(err, p.close())
	}
	return err
}
