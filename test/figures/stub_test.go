package main

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/test/testenv"
)

var must = testenv.Must

func timed(work func()) float64 {
	began := time.Now()
	work()
	return time.Since(began).Seconds()
}

// inTurns takes each measurement once a round, and returns the median of each.
func inTurns(b *testing.B, measurements ...func() float64) (medians []float64) {
	samples := make([][]float64, len(measurements))
	for b.Loop() {
		for i, measure := range measurements {
			samples[i] = append(samples[i], measure())
		}
	}
	for _, values := range samples {
		slices.Sort(values)
		medians = append(medians, values[len(values)/2])
	}
	return medians
}

// stub is backstep or gdbserver. It talks on its standard input and output, and so opens no port.
type stub struct {
	*testenv.Client
	b       *testing.B
	command *exec.Cmd
	output  string // the file that takes its messages, and what the program prints
}

func backstep(b *testing.B, record string) []string {
	return []string{testenv.Backstep(b), "--record=" + record}
}

func startStub(b *testing.B, server []string, argv ...string) *stub {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	must(b, err)
	ours, theirs := os.NewFile(uintptr(pair[0]), "client"), os.NewFile(uintptr(pair[1]), "stub")
	conn, err := net.FileConn(ours)
	must(b, err)
	output, err := os.Create(b.TempDir() + "/output")
	must(b, err)
	command := exec.Command(server[0], slices.Concat(server[1:], []string{"--once", "--no-startup-with-shell", "-"}, argv)...)
	command.Stdin, command.Stdout, command.Stderr = theirs, theirs, output
	must(b, command.Start())
	for _, file := range []*os.File{ours, theirs, output} {
		must(b, file.Close())
	}
	s := &stub{testenv.NewClient(b, conn), b, command, output.Name()}
	b.Cleanup(s.end)
	s.OK("QStartNoAckMode")
	s.SendRaw("+")
	s.Expect("qSupported:swbreak+;xmlRegisters=i386", "PacketSize=.*")
	s.Expect("?", "T.*")
	return s
}

// end hangs up, at which the stub kills the program. Without --once, gdbserver would reopen its input for ever.
func (s *stub) end() {
	_ = s.Close()
	_ = s.command.Wait()
}

// move sends a packet that runs the program, which must come to a stop of the kind.
func (s *stub) move(packet, kind string) {
	if reply := s.Ask(packet); !strings.HasPrefix(reply, "T05") || !strings.Contains(reply, kind) {
		s.b.Fatalf("%s gave %q, want %q", packet, reply, kind)
	}
}

// gdb's numbers for registers.
const rdi, rip = 5, 16

func (s *stub) register(number int) uint64 {
	value, err := hex.DecodeString(s.Ask("g")[16*number:][:16])
	must(s.b, err)
	return binary.LittleEndian.Uint64(value)
}

// loop is testdata/loop.c, or another such program, at fixed addresses.
type loop struct {
	path    string
	symbols map[string]arch.Range
}

func buildLoop(b *testing.B) loop { return buildFixed(b, "testdata/loop.c") }

func buildFixed(b *testing.B, source string) loop {
	path := testenv.Compile(b, source, "-O1", "-no-pie", "-fno-pie", "-fcf-protection=none")
	symbols, err := testenv.Symbols(path)
	must(b, err)
	return loop{path, symbols}
}

func (l loop) at(name string) uint64 { return uint64(l.symbols[name].Start) }

// runTo goes forwards or backwards to a function, which takes the given conditions.
func (l loop) runTo(s *stub, packet, function, conditions string) {
	s.OK(fmt.Sprintf("Z0,%x,1%s", l.at(function), conditions))
	s.move(packet, "swbreak")
	s.OK(fmt.Sprintf("z0,%x,1", l.at(function)))
}

// runToVisit goes to one call of visit, by a condition that is false at all others.
func (l loop) runToVisit(s *stub, packet string, i uint64) {
	l.runTo(s, packet, "visit", fmt.Sprintf(";Xa,26%04x24%08x1327", rdi, i)) // reg, const32, equal, end
	if got := s.register(rdi); got != i {
		s.b.Fatalf("stopped at visit(%d), want %d", got, i)
	}
}

// BenchmarkStub reports the rate of each kind of work under gdbserver, and how many times as fast backstep is.
func BenchmarkStub(b *testing.B) {
	const count, chunk = 10_000, 8 << 10
	l := buildLoop(b)
	for _, c := range []struct {
		name, from string
		units      float64
		work       func(*stub)
	}{
		{"single steps", "begin", count, func(s *stub) {
			for range count {
				s.move("vCont;s", "")
			}
		}},
		{"false conditions", "begin", count, func(s *stub) { l.runToVisit(s, "vCont;c", count-1) }},
		{"turns of a loop within a range step", "spin", count, func(s *stub) {
			spin := l.symbols["spin"]
			if s.move(fmt.Sprintf("vCont;r%x,%x", uint64(spin.Start), uint64(spin.End)), ""); !l.symbols["main"].Contains(arch.Addr(s.register(rip))) {
				s.b.Fatal("the range step did not return to main")
			}
		}},
		{"MiB read", "begin", 16, func(s *stub) {
			for offset := uint64(0); offset < 16<<20; offset += chunk {
				if data := s.Ask(fmt.Sprintf("m%x,%x", l.at("noise")+offset, chunk)); len(data) != 2*chunk || data[:2] != fmt.Sprintf("%02x", byte(offset*2654435761>>13)) {
					s.b.Fatalf("at %d, read %.20q", offset, data)
				}
			}
		}},
	} {
		b.Run(c.name, func(b *testing.B) {
			under := func(server ...string) func() float64 {
				return func() float64 {
					s := startStub(b, server, l.path, fmt.Sprint(count), "noise")
					defer s.end()
					l.runTo(s, "vCont;c", c.from, "")
					return timed(func() { c.work(s) })
				}
			}
			took := inTurns(b, under(testenv.Tool(b, "gdbserver", "gdbserver")), under(backstep(b, "off")...), under(backstep(b, "full")...))
			b.ReportMetric(c.units/took[0], "gdbserver/s")
			b.ReportMetric(took[0]/took[1], "off-x-gdbserver")
			b.ReportMetric(took[0]/took[2], "recording-x-gdbserver")
		})
	}
}
