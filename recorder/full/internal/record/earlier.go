//go:build amd64

package record

import "fmt"

// KeepAtRelease has Release give the history to Config.Earlier.
func (s *Session) KeepAtRelease() { s.keepsAtRelease = true }

// noteExec precedes a call that may replace the program, whose memory is then gone.
func (a *addressSpace) noteExec() {
	if a.keepsEarlier {
		a.beforeExec = a.digestHere()
	}
}

// keepExeced passes on the history of a program that has just execed.
func (s *Session) keepExeced(executable string) {
	if a := s.space; a.keepsEarlier && a.beforeExec.Mark == a.mark() {
		s.keepEarlier(a.beforeExec, fmt.Sprintf("execed %q", executable))
	}
}

// keepReleased passes on the history of a stopped program that is about to run on untraced.
func (s *Session) keepReleased() {
	a := s.space
	if !a.keepsEarlier || !s.keepsAtRelease || s.Replayable() != nil {
		return
	}
	end := markedDigest{Mark: a.mark()}
	if t := a.current(); t != nil && t.phase != atVfork { // else the child has written to its memory
		end = a.digestHere()
	}
	s.keepEarlier(end, "was detached from")
}

func (s *Session) keepEarlier(end markedDigest, reason string) {
	if s.space.history == nil || len(s.space.Cache.Calls.Peek()) > 0 {
		return
	}
	e := &Ended{End: end.Mark, Digest: end.digest, Clock: new(s.clock), Reason: reason, program: s.space.program}
	if s.partWith(e) {
		s.config.Earlier(e)
	}
}
