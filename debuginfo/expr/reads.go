package expr

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
	"github.com/backstep-dev/backstep/decode/agent"
	"github.com/backstep-dev/backstep/decode/cexpr"
)

// What an expression reads is found by experiment. Its inputs are the registers and the results
// of its reads. It is run dry with one input changed at a time, and each address and size is
// fitted to a sum of multiples of them. That is only a forecast: Sampled tells when it was wrong.

// input numbers the general registers as DWARF does, then the thread pointer, then the reads.
type input int

const (
	threadPointer input = arch.FrameRegisters - 1
	firstRead     input = arch.FrameRegisters
	noInput       input = -1
)

// The limits on the reads of one expression, and on an array that is sampled whole for one of its elements.
const maxReads, maxWholeArray = 2 * maxScalars, 4096

// sum is a constant plus multiples of inputs.
type sum struct {
	constant uint64
	terms    []multiple
}

// multiple is a factor times the low bits of an input.
type multiple struct {
	input  input
	factor uint64
	width
}

type width struct {
	bits   int
	signed bool
}

var widths = []width{{64, false}, {32, true}, {32, false}, {16, true}, {16, false}, {8, true}, {8, false}}

func (w width) of(value uint64) uint64 { return cexpr.MakeInt(value, w.bits/8, w.signed).Bits }

// The changes that an input is tried with: the least, one that masks and remainders would alter,
// and one that has a sign at every width.
var trials = [...]uint64{1, 1000, 0x8081_8283_8485_8687}

// fit adds an input to the sum, given what the sum was at first and in each trial. It reports whether that explains them.
func (s *sum) fit(in input, usual, first uint64, tried [len(trials)]uint64) bool {
	m := multiple{in, tried[0] - first, widths[0]}
	explains := func(w width, trial int) bool {
		return tried[trial]-first == m.factor*(w.of(usual+trials[trial])-usual)
	}
	// A length is cut before it is used, and then no width explains the last trial.
	if i := slices.IndexFunc(widths, func(w width) bool { return explains(w, 1) && explains(w, 2) }); i >= 0 {
		m.width = widths[i]
	}
	if m.factor != 0 {
		s.constant, s.terms = s.constant-m.factor*usual, append(s.terms, m)
	}
	return explains(m.width, 1)
}

// forecast is one read, in terms of the inputs.
type forecast struct {
	read
	addr, size sum
	erratic    bool
}

// forecastReads returns nil if even the number of reads depends on the inputs.
func (e *Expr) forecastReads(usual *dryRun) []forecast {
	all := []forecast{}
	for _, r := range usual.reads {
		all = append(all, forecast{read: r, addr: sum{constant: uint64(r.Start)}, size: sum{constant: r.Len()}})
	}
	for in := range firstRead + input(len(all)) {
		var tried [len(trials)][]read
		for t, change := range trials {
			tried[t] = e.runDry(in, change).reads
			if len(tried[t]) != len(all) {
				return nil
			}
		}
		for i := range all {
			f, value := &all[i], usual.value(in)
			var addrs, sizes [len(trials)]uint64
			for t := range trials {
				addrs[t], sizes[t] = uint64(tried[t][i].Start), tried[t][i].Len()
			}
			f.erratic = !f.addr.fit(in, value, uint64(f.Start), addrs) || !f.size.fit(in, value, f.Len(), sizes) || f.erratic
		}
	}
	return all
}

// Forecast adds to a probe what the expression is expected to read. It reports false if there is no telling.
func (e *Expr) Forecast(probe *agent.Probe) bool {
	usual := e.runDry(noInput, 0)
	if len(usual.reads) > maxReads {
		return false
	}
	all := e.forecastReads(usual)
	var wanted []forecast
	for i, f := range all {
		if f.kind == indexed || slices.ContainsFunc(all, func(later forecast) bool { return later.loads(firstRead + input(i)) }) {
			continue
		}
		if f.erratic { // perhaps in an array
			holder := slices.IndexFunc(all[:i], func(a forecast) bool {
				return a.kind == indexed && !a.erratic && a.Len() <= maxWholeArray && a.Contains(f.Start)
			})
			if holder < 0 {
				return false
			}
			f = all[holder]
		}
		if !slices.ContainsFunc(wanted, func(other forecast) bool { return other.isNear(f) }) {
			wanted = append(wanted, f)
		}
		for i := range wanted {
			wanted[i].absorb(f)
		}
	}
	for _, f := range wanted {
		code, ok := f.compile(hostarch.Of(&e.dryRunRegs), all)
		if !ok {
			return false
		}
		if !slices.ContainsFunc(probe.Reads, func(other agent.Expression) bool { return slices.Equal(other, code) }) {
			probe.Reads = append(probe.Reads, code)
		}
	}
	probe.Vectors = probe.Vectors || usual.vectors
	return all != nil
}

// loads reports whether sampling the read samples an input too, on the way to its address.
func (f *forecast) loads(in input) bool {
	return f.kind != indexed && !f.erratic && slices.ContainsFunc(f.addr.terms, func(m multiple) bool { return m.input == in })
}

// isNear reports whether two reads are better sampled as one.
func (f *forecast) isNear(other forecast) bool {
	const gap = 64
	return f.kind != text && other.kind != text && f.size.terms == nil && other.size.terms == nil &&
		slices.Equal(f.addr.terms, other.addr.terms) && f.Start <= other.End+gap && other.Start <= f.End+gap
}

func (f *forecast) absorb(other forecast) {
	if f.isNear(other) {
		joined := arch.Range{Start: min(f.Start, other.Start), End: max(f.End, other.End)}
		f.Range, f.addr.constant, f.size.constant = joined, f.addr.constant-uint64(f.Start-joined.Start), joined.Len()
	}
}

// compile passes over a null pointer, which is common, and for which a fault would be slow.
func (f *forecast) compile(a *arch.Arch, all []forecast) (agent.Expression, bool) {
	code, addrOK := f.addr.compile(nil, a, all)
	code, null := code.Then(agent.Dup).Const(uint64(arch.PageSize)).Then(agent.LessUnsigned).JumpIf()
	size, trace := f.size, agent.Trace
	if f.kind == text {
		size, trace = sum{constant: maxText + textChunk}, agent.TraceToZero
	}
	code, sizeOK := size.compile(code.Then(agent.Dup), a, all)
	return code.Then(trace).Land(null).Then(agent.Pop, agent.End), addrOK && sizeOK
}

func (s sum) compile(code agent.Expression, a *arch.Arch, all []forecast) (_ agent.Expression, ok bool) {
	const maxCode = 4096
	code = code.Const(s.constant)
	for _, m := range s.terms {
		if m.input == threadPointer {
			code = code.Register(a.Describe().Number("fs_base")) // only x86-64 has probes
		} else if m.input < firstRead {
			code = code.Register(a.Describe().Number(a.Names[m.input]))
		} else {
			from := all[m.input-firstRead]
			if from.erratic || !slices.Contains([]uint64{1, 2, 4, 8}, from.Len()) || len(code) > maxCode {
				return code, false
			}
			code, ok = from.addr.compile(code, a, all)
			if !ok {
				return code, false
			}
			code = code.Load(int(from.Len()))
		}
		code = code.Extend(m.bits, m.signed)
		if m.factor != 1 {
			code = code.Const(m.factor).Then(agent.Mul)
		}
		code = code.Then(agent.Add)
	}
	return code, true
}
