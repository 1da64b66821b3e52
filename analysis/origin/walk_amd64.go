package origin

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/decode/x86/dataflow"
	"github.com/backstep-dev/backstep/linux/syscalls"
)

// maxWrites ends a chain that goes round a loop.
const maxWrites = 20_000

var errUnexplained = errors.New("no instruction accounts for its value here, as when a signal handler is entered or memory is mapped")

// subject is what is being followed.
type subject struct {
	dataflow.Span
	contents []byte
	// badAddress says that it is the part of an address that made that invalid.
	badAddress bool
}

func (s subject) narrowed(to dataflow.Span) subject {
	return subject{to, s.contents[to.Start-s.Start:][:to.Len], s.badAddress}
}

// walker builds a chain.
type walker struct {
	at    *cursor
	names *namer
	Explanation
}

func (w *walker) note(kind Kind, detail string) {
	w.add(Step{Kind: kind, Site: w.names.site(), Detail: detail})
}

// subjectAt fails if the contents are unavailable.
func (w *walker) subjectAt(s dataflow.Span, badAddress bool) (*subject, error) {
	contents := w.at.contents(s)
	if contents == nil {
		return nil, fmt.Errorf("the contents of %v are unavailable", s)
	}
	return &subject{s, contents, badAddress}, nil
}

func (w *walker) follow(s *subject, err error) {
	for writes := 0; s != nil && err == nil; writes++ {
		if writes == maxWrites {
			err = fmt.Errorf("the chain is longer than %d instructions: go on from here with --at", maxWrites)
			break
		}
		s, err = w.followOne(*s)
	}
	if err != nil {
		w.note(Unknown, err.Error())
	}
}

// followOne goes to the last write of a subject, and returns the next subject, or nil at the end of the chain.
func (w *walker) followOne(s subject) (*subject, error) {
	find := w.findRegisterWrite
	if s.Space == dataflow.Memory {
		find = w.findMemoryWrite
	}
	inst, write, err := find(s)
	if errors.Is(err, errBeginning) {
		return nil, w.noteOriginal(s)
	}
	if err != nil {
		return nil, err
	}
	s = s.narrowed(write.To.Intersect(s.Span))
	step := Step{Site: w.names.site()}
	if s.Space == dataflow.Memory {
		step.Variable = w.names.variableAt(arch.Addr(s.Start))
	}
	var next *subject
	switch write.Kind {
	case dataflow.Copy:
		from := write.Source(s.Span)
		next, step.Kind = &subject{from, s.contents[:from.Len], s.badAddress}, Copy
		if !w.at.holds(from, next.contents) {
			return nil, errUnexplained
		}
		if from == s.Span || (inst.Pushes() || inst.Pops()) && !inst.HasModRM { // saving a register is not worth a step
			return next, nil
		}
	case dataflow.Computed:
		step.Kind = Computed
		next, step.Detail, err = w.chooseInput(write.From, s.badAddress)
	case dataflow.Constant:
		step.Kind, step.Detail = Constant, describeBytes(s.contents)
	case dataflow.Outside:
		step.Kind, step.Detail = Input, w.describeInput(inst, s)
	default:
		return nil, errors.New("it may have been written here, by an instruction whose data is not followed")
	}
	w.add(step)
	return next, err
}

// preference orders the writes that make up a subject: the constant bytes of a widened value are not its origin.
var preference = map[dataflow.Kind]int{dataflow.Unknown: 0, dataflow.Copy: 1, dataflow.Computed: 2, dataflow.Outside: 3, dataflow.Constant: 4}

func writeOf(inst instruction, s dataflow.Span) (dataflow.Write, bool) {
	writes := slices.DeleteFunc(inst.writes, func(w dataflow.Write) bool { return w.To.Intersect(s).Len == 0 })
	if len(writes) == 0 {
		return dataflow.Write{}, false
	}
	return slices.MinFunc(writes, func(a, b dataflow.Write) int { return cmp.Compare(preference[a.Kind], preference[b.Kind]) }), true
}

func (w *walker) findRegisterWrite(s subject) (instruction, dataflow.Write, error) {
	for {
		after := w.at.regs
		if err := w.at.stepBack(); err != nil {
			return instruction{}, dataflow.Write{}, err
		}
		inst, err := w.at.instruction()
		if err != nil {
			return inst, dataflow.Write{}, err
		}
		write, writes := writeOf(inst, s.Span)
		switch {
		case inst.Flow == x86.Syscall && w.at.regs.Rax == unix.SYS_RT_SIGRETURN:
			err = w.skipHandler(&after)
		case !ranAlone(inst, &w.at.regs, &after):
			// It is a function of the vDSO, or a handler was entered before it.
			if s.Intersect(dataflow.InGeneral(x86.RAX, 8)).Len > 0 && w.at.regs.Rsp == after.Rsp {
				return inst, dataflow.Write{To: s.Span, Kind: dataflow.Outside}, nil
			}
		case writes:
			return inst, write, nil
		}
		if err == nil && !w.at.holds(s.Span, s.contents) {
			err = errUnexplained
		}
		if err != nil {
			return inst, write, err
		}
	}
}

// ranAlone reports whether an instruction is all that lies between two states.
func ranAlone(inst instruction, before, after *arch.Registers) bool {
	const mostPopped = 1 << 16
	next := before.PC() + arch.Addr(inst.Len)
	switch {
	case inst.Flow == x86.Next || inst.Flow == x86.Syscall:
		return after.PC() == next || inst.Repeats() && after.PC() == before.PC()
	case inst.Flow.Direct():
		return after.PC() == next || after.PC() == inst.Target(before.PC())
	}
	return after.Rsp+8-before.Rsp <= mostPopped // a handler's frame lies beyond the red zone
}

// skipHandler goes from a handler's return to before its signal.
func (w *walker) skipHandler(resumed *arch.Registers) error {
	for w.at.regs.Rsp != resumed.Rsp {
		if err := w.at.stepBack(); errors.Is(err, errBeginning) {
			return errUnexplained
		} else if err != nil {
			return err
		}
	}
	if w.at.regs.Rip != resumed.Rip { // the handler has edited its context, or has cut a call short
		return errUnexplained
	}
	return nil
}

func (w *walker) findMemoryWrite(s subject) (instruction, dataflow.Write, error) {
	watched := arch.Span(arch.Addr(s.Start), s.Len)
	if err := w.at.backToWrite(watched); err != nil {
		return instruction{}, dataflow.Write{}, err
	}
	inst, err := w.at.instruction()
	if err != nil {
		return inst, dataflow.Write{}, err
	}
	write, writes := writeOf(inst, s.Span)
	if writes && write.Kind == dataflow.Copy { // which its source bears out
		return inst, write, nil
	}
	before, held, ran := w.at.regs, false, false
	err = w.at.peekAhead(func() { held, ran = w.at.holds(s.Span, s.contents), ranAlone(inst, &before, &w.at.regs) })
	switch {
	case err != nil:
		return inst, write, err
	case held && writes && ran:
		return inst, write, nil
	case held && !writes && (inst.IsSyscall() && ran || !ran && w.inVDSO()):
		return inst, dataflow.Write{To: s.Span, Kind: dataflow.Outside}, nil
	}
	return inst, write, errUnexplained
}

func (w *walker) inVDSO() bool { return w.mappedAt(w.at.regs.PC()) == "[vdso]" }

func (w *walker) mappedAt(addr arch.Addr) string {
	for _, m := range w.at.history.Mappings() {
		if m.Contains(addr) {
			return m.Path
		}
	}
	return ""
}

// noteOriginal ends a chain whose subject nothing in the history has written.
func (w *walker) noteOriginal(s subject) error {
	if s.Space != dataflow.Memory {
		return fmt.Errorf("%v had that value when the thread's history began", s.Span)
	}
	addr := arch.Addr(s.Start)
	if !w.at.holds(s.Span, s.contents) {
		return errUnexplained
	}
	place := w.mappedAt(addr)
	if !strings.HasPrefix(place, "/") || w.names.recording.Part.Beginning != "" {
		return fmt.Errorf("%v had that value when the history began", addr)
	}
	w.note(Constant, fmt.Sprintf("%q, at %v, in the file %s", s.contents, addr, place))
	return nil
}

// chooseInput returns the one input of a computation that is worth following, or else lists them.
func (w *walker) chooseInput(from []dataflow.Span, badAddress bool) (*subject, string, error) {
	inputs := slices.Compact(slices.Clone(from))
	if badAddress {
		inputs = dropUnlessAll(inputs, w.at.isPointer)
	}
	if len(inputs) > 1 {
		inputs = dropUnlessAll(inputs, w.isLiteral)
	}
	if !slices.ContainsFunc(inputs, func(s dataflow.Span) bool { return s.Space != dataflow.Flags }) {
		inputs = inputs[:1] // a condition's flags are set together
	}
	if len(inputs) == 1 {
		next, err := w.subjectAt(inputs[0], badAddress)
		return next, "", err
	}
	var listed []string
	for _, input := range inputs {
		listed = append(listed, fmt.Sprintf("%v (%s)", input, describeBytes(w.at.contents(input))))
	}
	return nil, "from " + strings.Join(listed, " and "), nil
}

func dropUnlessAll(spans []dataflow.Span, drop func(dataflow.Span) bool) []dataflow.Span {
	if kept := slices.DeleteFunc(slices.Clone(spans), drop); len(kept) > 0 {
		return kept
	}
	return spans
}

// isLiteral reports whether an input is a constant of the code: in memory that cannot be written, or lately loaded into its register.
func (w *walker) isLiteral(s dataflow.Span) bool {
	const lately = 32
	if s.Space == dataflow.Memory {
		for _, m := range w.at.history.Mappings() {
			if m.Contains(arch.Addr(s.Start)) {
				return m.Prot&unix.PROT_WRITE == 0
			}
		}
		return false
	}
	at, tid := w.at.history.Position(), w.at.tid
	defer func() { _ = cmp.Or(w.at.history.GoTo(at), w.at.choose(tid)) }() // the next move reports a replay that has failed
	for range lately {
		if w.at.stepBack() != nil {
			return false
		}
		inst, _ := w.at.instruction() // one that cannot be read has no writes
		if write, writes := writeOf(inst, s); writes {
			return write.Kind == dataflow.Constant
		}
	}
	return false
}

func (w *walker) describeInput(inst instruction, s subject) string {
	regs := &w.at.regs
	if inst.Flow != x86.Syscall {
		return fmt.Sprintf("%s, from the processor or the kernel", describeBytes(s.contents))
	}
	name := syscalls.Host(false).Lookup(regs.Rax, syscalls.Args{}).Name
	switch offset := s.Start - regs.Rsi; {
	case s.Space != dataflow.Memory:
		return fmt.Sprintf("%s, the result of %s", describeBytes(s.contents), name)
	case (name == "read" || name == "pread64" || name == "recvfrom") && offset < regs.Rdx:
		return fmt.Sprintf("%q, from byte %d of %s(%d, ...)", s.contents, offset, name, int32(regs.Rdi))
	}
	return fmt.Sprintf("%q, from %s", s.contents, name)
}

func describeBytes(contents []byte) string {
	if len(contents) > 8 || len(contents) == 0 {
		return fmt.Sprintf("%d bytes", len(contents))
	}
	return fmt.Sprintf("%#x", arch.Word(contents))
}
