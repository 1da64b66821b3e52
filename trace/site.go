package trace

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/expr"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/unwind"
	"github.com/backstep-dev/backstep/trace/report"
)

// site is one instruction of a probe, or the object that it watches, in one process.
type site struct {
	probe *probe
	spot
	name string
	info report.Site
	// watched is empty for a breakpoint. Its value is shown if the thread is stopped anyway.
	watched              arch.Range
	object, watchedValue *expr.Expr
	writers              writers
	// frame finds the call's frame, for a timed probe that is past the function's entry.
	frame *unwind.Row

	values    []*expr.Expr
	condition *expr.Expr
	// unknown holds the errors of the expressions that name something that is not in scope here.
	unknown map[string]error
}

func (s *site) isWatch() bool { return s.probe.Kind == report.Watch }

func (p *process) newSite(pr *probe, at spot) (*site, error) {
	s := &site{probe: pr, spot: at, name: pr.What}
	if at.resolver != nil {
		return s, nil
	}
	if at.match != "" {
		s.name = at.match
		if pr.atReturn && strings.HasSuffix(pr.What, returnSuffix) {
			s.name += returnSuffix
		}
	}
	env := expr.Env{Space: p.space, Image: at.image, Scope: at.scope, Returning: at.returning}
	if at.viaCaller {
		env.Scope = nil
	}
	if err := s.compile(env); err != nil {
		return nil, err
	}
	early := slices.ContainsFunc(s.expressions(), func(e *expr.Expr) bool { return e.InPrologue })
	if body := at.scope.Body(); early && !pr.exact && !pr.atReturn && at.static == nil && body.PC > at.scope.PC {
		at.scope = body
		return p.newSite(pr, at)
	}
	if function := at.image.FunctionAt(at.scope.PC); pr.times != nil && !pr.atReturn && function != nil && function.Start != at.scope.PC {
		s.frame = at.image.Row(at.scope.PC)
	}
	s.info.Frame = symbols.Frame{PC: s.addr(), Place: at.scope.Place()}
	if pr.isRange() {
		s.name, s.info.Instruction = s.addr().String(), disassemble(at.image, at.scope.PC)
		if function := at.image.FunctionAt(at.scope.PC); function != nil {
			s.name = offsetName(function, at.scope.PC)
		}
	}
	return s, nil
}

// newWatch returns a site that has still to be located.
func (p *process) newWatch(pr *probe) (_ *site, err error) {
	s := &site{probe: pr, spot: spot{image: p.space.Images[0]}, name: pr.What}
	env := expr.Env{Space: p.space, Image: s.image}
	s.object, err = expr.Compile(pr.What, env)
	if err != nil {
		return nil, fmt.Errorf("%v: %w", pr, err)
	}
	return s, s.compile(env)
}

// locateWatches finds the memory of the watches among some sites.
func locateWatches(sites []*site, thread expr.Thread) (err error) {
	for _, s := range sites {
		if !s.isWatch() {
			continue
		}
		s.watched, err = s.object.Extent(thread)
		if err == nil && s.watched.Start < arch.PageSize {
			err = errors.New("it goes through a pointer that is still null; attach with -p once that is set")
		}
		if err != nil {
			return fmt.Errorf("%v: %w", s.probe, err)
		}
		if !slices.Contains(s.probe.Values, s.probe.What) {
			s.watchedValue = s.object.At(s.watched.Start)
		}
	}
	return nil
}

func (s *site) compile(env expr.Env) error {
	s.unknown = map[string]error{}
	for i, text := range slices.Concat(s.probe.expressions(), s.defaultValues()) {
		compiled, err := s.compileOne(text, env)
		isCondition := i == 0 && s.probe.Condition != ""
		if err == nil && isCondition && !compiled.IsScalar() {
			err = errors.New("a condition must be a number or a pointer")
		}
		switch {
		case errors.Is(err, expr.ErrUnknownName):
			s.unknown[text] = fmt.Errorf("%q at %v: %w", text, s.probe, err)
		case err != nil:
			return fmt.Errorf("%q at %v: %w", text, s.probe, err)
		case isCondition:
			s.condition = compiled
		default:
			s.values = append(s.values, compiled)
		}
	}
	return nil
}

func (s *site) expressions() []*expr.Expr {
	if s.condition == nil {
		return s.values
	}
	return append([]*expr.Expr{s.condition}, s.values...)
}

// needsStop says why the site cannot be sampled, or returns nil if it can.
func (s *site) needsStop() error {
	if s.resolver != nil {
		return fmt.Errorf("%v: the program has yet to choose a version of %s, which can be seen only by stopping it", s.probe, s.resolver.Name)
	}
	if s.viaCaller {
		return fmt.Errorf("%v: the function may leave by a jump, so its return can be seen only by stopping the program", s.probe)
	}
	if !s.isWatch() && s.image.InAtomicSequence(s.scope.PC) {
		return fmt.Errorf("%v: it is in an atomic sequence, which would never end unless the program is stopped and stepped past it", s.probe)
	}
	for _, e := range s.expressions() {
		if e.NeedsStop {
			return fmt.Errorf("%v: %q is not in a general register or on the stack, so it can be read only by stopping the program", s.probe, e.Text)
		}
	}
	return nil
}

// describe fills in the event of a hit. It reports false if the condition fails.
func (s *site) describe(e *report.Event, thread expr.Thread, space *symbols.Space) bool {
	if s.probe.Condition != "" {
		holds, err := false, expr.ErrUnknownName
		if s.condition != nil {
			holds, err = s.condition.Test(thread)
		}
		if err != nil { // leaving the hit out would claim that the condition was false
			e.Values = append(e.Values, expr.Field{Name: s.probe.Condition, Value: expr.Explain(err)})
		} else if !holds && s.probe.times != nil {
			s.markCall(e, thread) // with no Site, so that the call's other end is left out too
			return true
		} else if !holds {
			return false
		}
	}
	e.Kind, e.Name, e.Request, e.Site = s.probe.Kind, s.name, s.probe.Request, &s.info
	for _, value := range s.values {
		e.Values = append(e.Values, expr.Field{Name: value.Text, Value: value.Value(thread)})
	}
	if s.isWatch() {
		e.Site = s.writerAt(thread.Registers(), space)
	}
	if s.watchedValue != nil && usesTraps(s.info.Engine) {
		e.Values = slices.Insert(e.Values, 0, expr.Field{Name: s.name, Value: s.watchedValue.Value(thread)})
	}
	if s.probe.times != nil {
		s.markCall(e, thread)
	}
	if s.probe.Stack {
		e.Backtrace = backtraceOf(thread, space)
	}
	return true
}

func backtraceOf(thread expr.Thread, space *symbols.Space) *symbols.Backtrace {
	return space.Unwind(unwind.Innermost(thread.Registers(), thread))
}
