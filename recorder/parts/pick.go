package parts

import (
	"fmt"
	"path"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/recorder"
)

// pick returns the index of the part that the user names, or else of the likeliest.
func pick(parts []recorder.Part, name string) (int, error) {
	if n, err := strconv.Atoi(name); err == nil && 1 <= n && n <= len(parts) {
		return n - 1, nil
	}
	if name == "" {
		return likeliest(parts), nil
	}
	n := Named(parts, name)
	if n < 0 {
		return -1, fmt.Errorf("it has no part %q: give a number from 1 to %d, a pid or a program's name, as `backstep replay --list` shows them", name, len(parts))
	}
	return n, nil
}

// Named returns the index of the likeliest part that has a pid or a program's name, or -1.
func Named(parts []recorder.Part, name string) int {
	return best(parts, func(p recorder.Part) []bool {
		named := p.Executable == name || path.Base(p.Executable) == name
		if !named && fmt.Sprint(p.PID) != name {
			return nil
		}
		return []bool{p.Replayable, recorder.IsCrash(p.Signal), p.Signal != 0, p.Failed, !named || p.Origin.Kind != recorder.Forked}
	})
}

// likeliest prefers a crash to another death by a signal, and that to all else. Among equals it takes the
// first process, unless that is a program of the system, such as a shell, that ran the user's own.
func likeliest(parts []recorder.Part) int {
	latest := best(parts, func(p recorder.Part) []bool { return []bool{p.Replayable && p.PID == parts[0].PID} })
	return best(parts, func(p recorder.Part) []bool {
		killed := p.Signal != 0 && (p.Signal != unix.SIGPIPE || !p.System)
		first := p.Part == parts[latest].Part
		return []bool{p.Replayable, recorder.IsCrash(p.Signal), killed, !p.System && (first || parts[latest].System), first, p.Failed, p.Origin.Kind != recorder.Forked}
	})
}

// best returns the last of the parts with the most merit, or -1 if none has any. Merits come weightiest first.
func best(parts []recorder.Part, merits func(recorder.Part) []bool) int {
	found, most := -1, -1
	for n, part := range slices.Backward(parts) {
		list, score := merits(part), 0
		for _, has := range list {
			score <<= 1
			if has {
				score++
			}
		}
		if list != nil && score > most {
			found, most = n, score
		}
	}
	return found
}
