package calls

import (
	"slices"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/recorder"
)

// streams are the files that count as standard output and error. Each has the number of its stream as its FD.
type streams []procfs.OpenFile

// streamsOf returns those that some parts began with.
func streamsOf(parts ...*recorder.Part) (all streams) {
	for _, part := range parts {
		for _, file := range part.Descriptors {
			if file.FD == 1 || file.FD == 2 {
				all = append(all, file)
			}
		}
	}
	return all
}

// inherited returns the stream of a descriptor that a part begins with, or 0. Where one file is both, the descriptor's number decides.
func (s streams) inherited(file procfs.OpenFile) int {
	if slices.ContainsFunc(s, func(f procfs.OpenFile) bool { return f.FD == file.FD && inodeOf(f) == inodeOf(file) }) {
		return file.FD
	}
	return s.opened(file)
}

// opened returns the stream of any other descriptor, or 0. What a program sends to /dev/null by itself is no output.
func (s streams) opened(file procfs.OpenFile) int {
	if i := slices.IndexFunc(s, func(f procfs.OpenFile) bool { return inodeOf(f) == inodeOf(file) }); i >= 0 && file.Name != "/dev/null" {
		return s[i].FD
	}
	return 0
}
