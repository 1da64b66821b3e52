//go:build !amd64

package parts

import (
	"errors"

	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/recfile"
)

var errNoReplay = errors.New("a recording holds x86-64 code: open it on an x86-64 machine")

func readParts(*recfile.Reader, uint64) ([]recorder.Part, loader, error) {
	return nil, nil, errNoReplay
}

// Replay is never reached, since no recording opens.
func (*Recording) Replay(*ptrace.Tracer, ReplayOptions) (Replay, error) { return nil, errNoReplay }

// NewClock is never reached either.
func (*Recording) NewClock() Clock { return nil }
