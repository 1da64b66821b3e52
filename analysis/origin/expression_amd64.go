package origin

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/expr"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/dwarfop"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/decode/x86/dataflow"
	"github.com/backstep-dev/backstep/inferior"
)

const largestSubject = 4096

func (w *walker) explainExpression(e *Explanation, q Question) error {
	name := cmp.Or(q.Expression, q.Bytes.Start.String())
	if q.Bytes.Len() > largestSubject {
		return fmt.Errorf("%s: it has %d bytes: name a part of it, of 1 to %d", name, q.Bytes.Len(), largestSubject)
	}
	found := storage{spans: []dataflow.Span{dataflow.InMemory(q.Bytes)}}
	var err error
	if q.Bytes.Len() == 0 {
		found, err = w.at.locate(q)
	} else if found.value = w.at.contents(found.spans[0]); found.value == nil {
		err = fmt.Errorf("the memory at %v is unavailable", q.Bytes.Start)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	w.Subject = fmt.Sprintf("%s is %s", name, describeBytes(found.value))
	if here := w.at.site(); found.lost {
		w.Subject = fmt.Sprintf("%s is optimized out; in %v, the last place that had it, it was %s", name, &here, describeBytes(found.value))
	}
	w.followStorage(found)
	return nil
}

func (w *walker) followStorage(found storage) {
	if len(found.spans) == 0 {
		w.note(Constant, describeBytes(found.value)+", which the compiler knew")
		return
	}
	if s, err := w.at.subjectAt(found.spans[0]); len(found.spans) == 1 && (err != nil || bytes.HasPrefix(found.value, s.contents)) {
		w.follow(&s, err)
		return
	}
	computation := write{Write: dataflow.Write{Kind: dataflow.Computed, From: found.spans}}
	w.follow(w.noteComputation(Step{Site: w.at.site()}, subject{}, computation))
}

// storage is what a value is in, or is worked out from.
type storage struct {
	value []byte
	spans []dataflow.Span
	// lost says that the cursor had to go back, to where the value had not yet been optimized out.
	lost bool
}

// locate finds an expression's value. It goes back in time if only that shows the registers that the value is in.
func (c *cursor) locate(q Question) (storage, error) {
	s, compiled, err := c.scopeFor(q)
	if err != nil {
		return storage{}, err
	}
	if _, err := compiled.Extent(s); err != nil && s.called {
		if s, err = c.backToCall(s); err != nil {
			return storage{}, err
		}
	}
	const mostSteps = 2000
	for steps, frameTop := 0, frameTop(c.stack(), s.frame); steps < mostSteps; steps++ {
		found, err := s.evaluate(q.Expression)
		lost := errors.Is(err, dwarfop.ErrOptimizedOut) || steps > 0 && errors.Is(err, expr.ErrUnknownName)
		if !lost {
			found.lost = steps > 0
			return found, err
		}
		if s, err = c.stepBackIn(s, frameTop); errors.Is(err, errInterrupted) {
			return found, err
		} else if err != nil {
			break
		}
	}
	return storage{}, errors.New("it is optimized out, here and wherever its function has just been: name a variable that it is computed from, or build with -Og")
}

// scopeFor compiles an expression in the frame that a question names.
func (c *cursor) scopeFor(q Question) (s scope, compiled *expr.Expr, first error) {
	frames := c.stack()
	scopes := append(c.ownScopes(frames), scope{frame: frames[0]})
	if q.Frame != nil || q.Expression[0] == '$' {
		scopes = nil
		for _, f := range frames {
			for depth, place := range f.places() {
				scopes = append(scopes, scope{f, place, depth})
			}
		}
		n := *cmp.Or(q.Frame, new(0))
		if n < 0 || n >= len(scopes) {
			return s, nil, fmt.Errorf("there is no frame %d", n)
		}
		scopes = scopes[n:][:1]
	}
	for _, s := range scopes {
		compiled, err := s.compile(q.Expression)
		if !errors.Is(err, expr.ErrUnknownName) {
			return s, compiled, err
		}
		first = cmp.Or(first, err)
	}
	return s, nil, first
}

func (s scope) compile(expression string) (*expr.Expr, error) {
	env := s.environment()
	if len(env.Space.Images) == 0 {
		return nil, errors.New("the program's file cannot be read")
	}
	if env.Image.File == nil {
		env.Image = env.Space.Images[0]
	}
	return expr.Compile(expression, env)
}

// frameTop returns the stack pointer of a frame's caller, which tells one call of a function from another.
func frameTop(frames []*frame, f *frame) uint64 {
	i := slices.IndexFunc(frames, func(other *frame) bool { return other.regs.Rsp == f.regs.Rsp && other.pc == f.pc })
	if i < 0 || i+1 == len(frames) {
		return 0
	}
	return frames[i+1].regs.Rsp
}

// backToCall goes to the call that a scope waits for, and returns the scope there.
func (c *cursor) backToCall(s scope) (scope, error) {
	var points []inferior.Breakpoint
	for _, call := range c.program().functionAt(s.pc).instructions {
		if call.next() == s.regs.PC() {
			points = append(points, c.stopsIf(call.addr, func(regs *arch.Registers) bool { return regs.Rsp == s.regs.Rsp }))
		}
	}
	if len(points) == 0 {
		return s, fmt.Errorf("the call in %s cannot be found", s.symbol())
	}
	err := c.runTo(c.backAlone, points)
	s.frame = c.stack()[0]
	return s, err
}

// stepBackIn goes to the instruction before, in the same call of a scope's function.
func (c *cursor) stepBackIn(s scope, top uint64) (scope, error) {
	if err := c.stepBack(); err != nil {
		return s, err
	}
	frames := c.stack()
	i := slices.IndexFunc(frames, func(f *frame) bool { return frameTop(frames, f) == top })
	if i < 0 {
		return s, errBeginning
	}
	s.frame = frames[i]
	var err error
	if s.called {
		s, err = c.backToCall(s)
	}
	s.depth = max(slices.IndexFunc(s.places(), func(p symbols.Place) bool { return p.Function == s.Function }), 0)
	return s, err
}

// evaluate finds what a value that is not simply in memory depends on by changing each thing in turn.
func (s scope) evaluate(expression string) (found storage, err error) {
	compiled, err := s.compile(expression)
	if err != nil {
		return found, err
	}
	usual := &altered{scope: s}
	if found.value, err = compiled.Bytes(usual); err != nil {
		return found, err
	}
	if extent, err := compiled.Extent(s); err == nil {
		found.spans = []dataflow.Span{dataflow.InMemory(extent)}
		return found, nil
	}
	candidates := slices.Clone(usual.reads)
	for n := range 16 {
		candidates = append(candidates, dataflow.InGeneral(x86.Reg(n), 8), dataflow.InVector(n, 16))
	}
	for _, candidate := range candidates {
		var matters dataflow.Span
		for offset := range candidate.Len {
			trial := &altered{scope: s, changed: candidate.Part(offset, 1)}
			value, err := compiled.Bytes(trial)
			if err == nil && !bytes.Equal(value, found.value) && slices.Equal(trial.reads, usual.reads) {
				matters = cmp.Or(matters, trial.changed)
				matters.Len = trial.changed.End() - matters.Start
			}
		}
		if matters.Len > 0 && !slices.Contains(found.spans, matters) {
			found.spans = append(found.spans, matters)
		}
	}
	return found, nil
}

// altered is a scope in which one byte is different. It notes what memory is read.
type altered struct {
	scope
	changed dataflow.Span
	reads   []dataflow.Span
}

func (a *altered) Registers() *arch.Registers {
	regs := a.regs
	if a.changed.Space == dataflow.General {
		*regs.General(int(a.changed.Start / 8)) ^= 0xff << (a.changed.Start % 8 * 8)
	}
	return &regs
}

func (a *altered) ExtraRegisters() (arch.ExtraRegisters, error) {
	const vectorsAt = 160
	state, err := a.scope.ExtraRegisters()
	if err == nil && a.changed.Space == dataflow.Vector {
		state = slices.Clone(state)
		state[vectorsAt+a.changed.Start/64*16+a.changed.Start%64] ^= 0xff
	}
	return state, err
}

func (a *altered) Read(addr arch.Addr, buffer []byte) error {
	read := dataflow.InMemory(arch.Span(addr, uint64(len(buffer))))
	a.reads = append(a.reads, read)
	err := a.scope.Read(addr, buffer)
	if read.Intersect(a.changed).Len > 0 {
		buffer[a.changed.Start-read.Start] ^= 0xff
	}
	return err
}
