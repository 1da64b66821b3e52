package inferiortest

import (
	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

const cellCount = 8

func (s *session) cell(i int, access inferior.Access) inferior.Watchpoint {
	return inferior.Watchpoint{Range: arch.Span(s.at("cells")+arch.Addr(8*i), 8), Access: access}
}

func (s *session) watch(start arch.Addr, size uint64, access inferior.Access) inferior.Watchpoint {
	s.T.Helper()
	watchpoint := inferior.Watchpoint{Range: arch.Span(start, size), Access: access}
	s.Must(s.SetWatchpoint(watchpoint))
	return watchpoint
}

func (s *session) expectHit(want inferior.Watchpoint) inferior.Stop {
	s.T.Helper()
	stop := s.expect(s.next(), inferior.HitWatchpoint)
	s.Require(stop.Watchpoint == want && want.Range.Contains(stop.Addr), "got %+v, want a hit of %+v", stop, want)
	return stop
}

func manyWatchpoints(s *session) {
	for i := range cellCount {
		s.Must(s.SetWatchpoint(s.cell(i, inferior.Write)))
	}
	for i := range cellCount {
		s.expectHit(s.cell(i, inferior.Write))
		cells := s.read(s.at("cells"), 8*cellCount+4)
		s.Require(cells[8*i+3] == 1 && (i == cellCount-1 || cells[8*i+11] == 0), "at hit %d the cells are %x", i, cells)
	}
	s.runToExit()
}

func unalignedWatchpoint(s *session) {
	s.runTo("mark")
	watchpoint := s.watch(s.at("cells")+5, 7, inferior.Write) // ends with the byte stored in the second cell
	s.expectHit(watchpoint)
	s.Require(s.read(s.at("cells")+11, 1)[0] == 1, "the hit came early")
	s.runToExit()
}

func readAndAccess(s *session) {
	s.runTo("mark")
	access := s.watch(s.at("cells"), 8, inferior.ReadWrite)
	read := s.watch(s.at("counter"), 4, inferior.Read)
	s.expectHit(access)
	s.expectHit(read)
	s.runToExit() // the write to counter made no stop
}

func noSlotLeaks(s *session) {
	s.runTo("mark")
	for i := range 3 {
		s.Must(s.SetWatchpoint(s.cell(i, inferior.ReadWrite)))
	}
	wide := inferior.Watchpoint{Range: arch.Span(s.at("cells")+48, 16), Access: inferior.ReadWrite}
	refused := s.SetWatchpoint(wide) != nil
	s.Must(s.ClearWatchpoint(s.cell(0, inferior.ReadWrite)))
	if refused {
		s.Must(s.SetWatchpoint(wide))
	}
	for _, want := range []inferior.Watchpoint{s.cell(1, inferior.ReadWrite), s.cell(2, inferior.ReadWrite), wide, wide} {
		s.expectHit(want)
	}
	s.runToExit()
}

func watchThreads(size uint64) func(*session) {
	return func(s *session) {
		s.runTo("mark")
		s.watch(s.at("cells")+8, size, inferior.Write)
		writers := map[ptrace.TID]int{}
		stop := s.next()
		for ; !s.ended; stop = s.next() {
			writers[s.expect(stop, inferior.HitWatchpoint).TID]++
		}
		s.expectExit(stop, 0)
		for _, hits := range writers {
			s.Require(len(writers) == threadCount && hits == 10, "hits by thread: %v, want 10 each", writers)
		}
		s.Require(len(writers) > 0, "no hit")
	}
}

func watchKernelWrites(s *session) {
	s.Configure(inferior.Settings{PassSignals: ptrace.SignalSet(0).With(unix.SIGUSR1)})
	main := s.runTo("mark")
	start := s.at("buffer") + arch.PageSize
	watchpoint := s.watch(start-40, 80, inferior.Write)
	s.watch(start+2*arch.PageSize-2048, 40, inferior.Write) // the page that takes a signal frame
	for i, writer := range []string{"another thread", "read", "a store after mprotect"} {
		stop := s.next()
		for stop.Reason == inferior.HitWatchpoint && stop.Watchpoint != watchpoint {
			stop = s.next()
		}
		s.expect(stop, inferior.HitWatchpoint)
		s.Require(s.read(start+arch.Addr(i+1), 1)[0] != 0 && s.read(start+arch.Addr(i+2), 1)[0] == 0 && (stop.TID == main) == (i > 0),
			"got %+v, want the write by %s", stop, writer)
	}
	s.runTo("done")
	s.detach()
	s.awaitUntraced()
}

func watchWithSignalsBlocked(s *session) {
	tid := s.runTo("mark")
	s.expectHit(s.watch(s.at("buffer"), 100, inferior.Write))
	stop := s.next()
	for tries := 0; stop.Reason == inferior.Signalled && tries < 2; tries++ { // the program's own fault
		stop = s.alone(tid, inferior.Action{Signal: stop.Signal})
	}
	s.Require(stop.Reason == inferior.Killed && stop.Signal == unix.SIGSEGV, "got %+v", stop)
}

func watchThreadLocal(s *session) {
	s.runTo("mark")
	s.expectHit(s.watch(arch.Addr(s.variable("where")), 64, inferior.Write))
	s.detach()
	s.awaitUntraced()
}

func forkedChildIsUnwatched(s *session) {
	s.passChildSignals()
	s.runTo("main")
	s.watch(s.at("buffer"), 100, inferior.Write)
	s.watch(s.at("cells"), 8, inferior.Write)
	s.expectExit(s.pastForks(nil), 0)
}
