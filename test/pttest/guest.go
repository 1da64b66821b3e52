package pttest

import (
	"cmp"
	"debug/elf"
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/kcore"
	"github.com/backstep-dev/backstep/decode/perfdata"
	"github.com/backstep-dev/backstep/decode/pt"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/test/testenv"
)

// GuestRun is what a processor did while testdata/guest.c ran its function work under a real kernel.
type GuestRun struct {
	// Steps ends with an instruction that was not run.
	Steps []GuestStep
	// Image is the program's code, and then the kernel's and the module's from /proc/kcore.
	Image    Image
	Kallsyms []byte
	Symbols  kcore.Symbols
}

// GuestStep is an instruction that the processor came to.
type GuestStep struct {
	Addr, SP arch.Addr
	// Task is PID for the program, and counts up from there for others. It changes at __switch_to.
	Task perfdata.ID
	CR3  uint64
	// Interrupted says that a fault or an interrupt came before the instruction completed.
	Interrupted bool
}

// What guest.c can be asked for.
const requestWork, requestKallsyms, requestKcore = 0, 1, 2

// A guest is guest.c, held at await_request between requests.
type guest struct {
	port    *debugPort
	symbols map[string]arch.Range
}

// StepGuest boots Debian's kernel as on a Skylake with every mitigation, and single-steps it through QEMU.
func StepGuest(t testing.TB) *GuestRun {
	t.Helper()
	// No other program of the guest has code at this address, where it would meet the breakpoint.
	program := testenv.Compile(t, here("testdata/guest.c"), "-O1", "-static", "-Wl,-Ttext-segment=0x20000000")
	g := bootGuest(t, program)
	run := &GuestRun{Kallsyms: guestFile{g, requestKallsyms}.readAll()}
	run.Symbols = kcore.ParseSymbols(run.Kallsyms)
	g.request(requestWork, 0, 0) // the first time round has many more page faults
	g.finishRequest()
	g.request(requestWork, 0, 0)
	run.Steps = g.stepRequest(run.Symbols)

	file := Must(elf.Open(program))
	defer func() { _ = file.Close() }()
	for _, p := range file.Progs {
		if p.Type == elf.PT_LOAD && p.Flags&elf.PF_X != 0 {
			code := Must(io.ReadAll(p.Open()))
			run.Image = append(run.Image, perfdata.Mapping{
				Stamp: perfdata.Stamp{PID: PID}, Range: arch.Span(arch.Addr(p.Vaddr), p.Filesz), Offset: p.Off, Path: program, Code: code,
			})
		}
	}
	run.copyText(Must(kcore.New(guestFile{g, requestKcore})))
	for i, step := range run.Steps {
		if _, err := run.Image.ReadCode(step.Addr, nil); err != nil {
			from, _ := run.Name(i - 1)
			t.Fatalf("step %d, from %v in %q, is at %v, which kallsyms does not give as code", i, run.Steps[i-1].Addr, from, step.Addr)
		}
	}
	return run
}

func bootGuest(t testing.TB, program string) *guest {
	module := os.Getenv("BACKSTEP_TEST_KERNEL") + ".brd.ko"
	if _, err := os.Stat(module); err != nil {
		testenv.Unavailable(t, "no guest kernel with a module: set BACKSTEP_TEST_KERNEL to what .ci/guest-kernel prints")
	}
	socket := filepath.Join(t.TempDir(), "gdb")
	command := testenv.Guest(t, here("testdata/guest-init.sh"), "null", program, module)
	// QEMU takes the last -cpu and -append. The mitigation of ITS is what brings in return thunks.
	command.Args = append(command.Args, "-cpu", "Skylake-Client,check=off", "-S", "-gdb", "unix:"+socket+",server=on,wait=off",
		"-append", "console=ttyS0 quiet panic=-1 cryptomgr.notests nowatchdog pti=on spectre_v2=retpoline indirect_target_selection=force")
	testenv.StartCommand(t, command)
	g := &guest{dialDebugPort(t, socket), Must(testenv.Symbols(program))}
	g.port.ask("Z0,%x,1", uint64(g.symbols["await_request"].Start))
	g.port.ask("c")
	return g
}

func (g *guest) request(what, offset, size int64) {
	g.port.write(g.symbols["request"].Start, Must(binary.Append(nil, binary.LittleEndian, []int64{what, offset, size, -1})))
}

func (g *guest) finishRequest() {
	for g.port.state().pc == g.symbols["await_request"].Start { // where the breakpoint is
		g.port.step(false)
	}
	g.port.ask("c")
}

var handlerName = regexp.MustCompile(`^asm_(exc|sysvec)_|^(irq|spurious)_entries_start$`)

// stepRequest single-steps a request. It lets one interrupt in, in the midst of a retpoline.
func (g *guest) stepRequest(symbols kcore.Symbols) (steps []GuestStep) {
	const maxSteps = 500_000
	tasks := map[uint64]perfdata.ID{} // by the address of the task_struct
	task, wantInterrupt := perfdata.ID(PID), true
	now := g.port.state()
	for range maxSteps {
		name, offset := nameOf(symbols, now.pc)
		if name == "__switch_to" && offset == 0 { // its arguments are the two tasks
			tasks[now.rdi] = cmp.Or(tasks[now.rdi], PID)
			if tasks[now.rsi] == 0 {
				tasks[now.rsi] = PID + perfdata.ID(len(tasks))
			}
			task = tasks[now.rsi]
		}
		step := GuestStep{Addr: now.pc, SP: now.sp, Task: task, CR3: now.cr3}
		if len(steps) > 0 && now.pc == g.symbols["await_request"].Start {
			return append(steps, step)
		}
		allow := wantInterrupt && strings.HasPrefix(name, "__x86_indirect_thunk") && offset > 0
		g.port.step(allow)
		now = g.port.state()
		nextName, nextOffset := nameOf(symbols, now.pc)
		step.Interrupted = nextName != name && handlerName.MatchString(nextName) && (nextOffset == 0 || !strings.HasPrefix(nextName, "asm_"))
		if allow && step.Interrupted {
			wantInterrupt = false
		}
		if now.pc != step.Addr { // else it has yet to complete
			steps = append(steps, step)
		}
	}
	g.port.t.Fatalf("the guest is still at %v after %d steps", now.pc, maxSteps)
	return nil
}

func nameOf(symbols kcore.Symbols, addr arch.Addr) (name string, offset arch.Addr) {
	if s := symbols.At(addr); s != nil {
		return s.Name, addr - s.Start
	}
	return "", 0
}

// A guestFile is a file of the guest's /proc.
type guestFile struct {
	*guest
	what int64
}

func (f guestFile) ReadAt(data []byte, offset int64) (done int, err error) {
	const resultAt = 24 // in the request
	buffer := f.symbols["buffer"]
	for done < len(data) {
		f.request(f.what, offset+int64(done), int64(min(len(data)-done, int(buffer.Len()))))
		f.finishRequest()
		var result [8]byte
		f.port.read(f.symbols["request"].Start+resultAt, result[:])
		n := int(arch.Word(result[:]))
		if n < 0 {
			f.port.t.Fatal("the guest stopped before it had read")
		}
		if n == 0 {
			return done, io.EOF
		}
		f.port.read(buffer.Start, data[done:done+n])
		done += n
	}
	return done, nil
}

func (f guestFile) readAll() []byte {
	data := make([]byte, 32<<20)
	n, err := f.ReadAt(data, 0)
	if err != io.EOF {
		f.port.t.Fatalf("the guest's file has more than %d bytes", n)
	}
	return data[:n]
}

// copyText copies the kernel's code as --pt-kernel does, but only the parts that were run in.
func (r *GuestRun) copyText(core *kcore.Core) {
	for _, text := range r.Symbols.Text() {
		for _, step := range r.Steps {
			if text.Contains(step.Addr) {
				code := make([]byte, text.Len())
				code = code[:Must(core.ReadCode(text.Start, code))]
				r.Image = append(r.Image, perfdata.Mapping{
					Stamp: perfdata.Stamp{PID: perfdata.Any}, Range: arch.Span(text.Start, uint64(len(code))), Path: "[" + text.Name + "]", Code: code,
				})
				break
			}
		}
	}
}

// Name returns the kernel's function at a step, or "", and whether the step is at its start.
func (r *GuestRun) Name(i int) (name string, entry bool) {
	name, offset := nameOf(r.Symbols, r.Steps[i].Addr)
	return name, name != "" && offset == 0
}

// RanOn reports whether a step is at the instruction after the one before, which did not jump there.
func (r *GuestRun) RanOn(i int) bool {
	before := r.Steps[max(i-1, 0)].Addr
	inst := (&Run{Image: r.Image}).inst(before)
	return before+arch.Addr(inst.Len) == r.Steps[i].Addr && inst.Flow != x86.Jump
}

// Time is the TSC at a step, and with a clock of 1 the time too.
func (*GuestRun) Time(i int) uint64 { return 1000 + uint64(i) }

// Encode returns the packets for the steps that are traced, and the instructions that those completed.
// As from a processor, the time comes only now and then.
func (r *GuestRun) Encode(e *pt.Encoder, traced func(i int) bool) (trace []byte, completed []arch.Addr) {
	const stepsInTime = 200
	run := Run{Image: r.Image}
	on := false
	for i, step := range r.Steps[:len(r.Steps)-1] {
		if !traced(i) {
			continue
		}
		if !on {
			e.SetTime(r.Time(i))
			e.Enable(step.Addr)
		}
		if i%stepsInTime == 0 {
			e.Time(r.Time(i))
		}
		inst, next := run.inst(step.Addr), r.Steps[i+1]
		on = i+2 < len(r.Steps) && traced(i+1)
		switch {
		case step.Interrupted && on:
			e.Divert(step.Addr, next.Addr)
		case step.Interrupted:
			e.Interrupt(step.Addr)
		case !on && inst.Flow >= x86.Syscall:
			e.Disable()
		default:
			e.Executed(&inst, step.Addr, next.Addr)
			if pt.WritesCR3(&inst) {
				e.Paging(next.CR3)
			}
			if !on {
				e.Interrupt(next.Addr)
			}
		}
		if !step.Interrupted {
			completed = append(completed, step.Addr)
		}
	}
	return e.Take(), completed
}
