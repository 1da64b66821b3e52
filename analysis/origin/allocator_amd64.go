package origin

import (
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/inferior"
)

// language groups the entry points that are one layer of allocator. C++'s and Rust's usually call C's.
type language uint8

const (
	inC language = iota
	inCXX
	inRust
)

// signature is what one of an allocator's functions does.
type signature struct {
	name     string
	language language
	// size, unless nil, says how much it allocates.
	size func(*arch.Registers) uint64
	// frees is about its first argument, stores says that the block's address goes where that points, and fills that it writes the block.
	frees, stores, fills bool
}

func firstArgument(r *arch.Registers) uint64  { return r.Rdi }
func secondArgument(r *arch.Registers) uint64 { return r.Rsi }

var signatures = []signature{
	{name: "malloc", size: firstArgument},
	{name: "calloc", size: func(r *arch.Registers) uint64 { return r.Rdi * r.Rsi }, fills: true},
	{name: "realloc", size: secondArgument, frees: true, fills: true},
	{name: "memalign", size: secondArgument},
	{name: "aligned_alloc", size: secondArgument},
	{name: "valloc", size: firstArgument},
	{name: "posix_memalign", size: func(r *arch.Registers) uint64 { return r.Rdx }, stores: true},
	{name: "free", frees: true},
	{name: "operator new", language: inCXX, size: firstArgument},
	{name: "operator new[]", language: inCXX, size: firstArgument},
	{name: "operator delete", language: inCXX, frees: true},
	{name: "operator delete[]", language: inCXX, frees: true},
	{name: "__rust_alloc", language: inRust, size: firstArgument},
	{name: "__rust_alloc_zeroed", language: inRust, size: firstArgument, fills: true},
	{name: "__rust_realloc", language: inRust, size: func(r *arch.Registers) uint64 { return r.Rcx }, frees: true, fills: true},
	{name: "__rust_dealloc", language: inRust, frees: true},
}

// manglings are those of C++'s operators that take no more than a size, an alignment and nothrow. The others place an object.
var manglings = map[string][]string{
	"operator new":      {"_Znwm", "_ZnwmRKSt9nothrow_t", "_ZnwmSt11align_val_t"},
	"operator new[]":    {"_Znam", "_ZnamRKSt9nothrow_t", "_ZnamSt11align_val_t"},
	"operator delete":   {"_ZdlPv", "_ZdlPvm", "_ZdlPvSt11align_val_t", "_ZdlPvmSt11align_val_t"},
	"operator delete[]": {"_ZdaPv", "_ZdaPvm", "_ZdaPvSt11align_val_t", "_ZdaPvmSt11align_val_t"},
}

// in returns the symbols that an image has for a signature, unless they are known only to call C's.
func (s *signature) in(image symbols.Image) (found []symbols.Symbol) {
	names := []string{s.name}
	switch file := path.Base(image.Path); {
	case strings.HasPrefix(file, "ld-") || strings.HasPrefix(file, "libstdc++") || strings.HasPrefix(file, "libc++"):
		return nil
	case s.language == inRust && len(image.Functions(symbols.NewQuery("__rdl_alloc", true))) > 0:
		return nil
	case s.language == inRust:
		return image.Functions(symbols.NewQuery(s.name, true))
	case s.language == inCXX:
		names = manglings[s.name]
	}
	for _, name := range names {
		if symbol := image.Symbol(name); symbol != nil {
			found = append(found, *symbol)
		}
	}
	return found
}

type entryPoint struct {
	*signature
	addr arch.Addr
	body *function
	// glibc's keep each block's size in the word before it.
	glibc bool
}

// allocator is the entry points that a process has.
type allocator struct{ entries []*entryPoint }

func (c *code) heap() *allocator {
	if c.allocator != nil {
		return c.allocator
	}
	var all []*entryPoint
	for _, image := range c.Images {
		glibc := image.Symbol("gnu_get_libc_version") != nil || image.Symbol("_int_malloc") != nil
		for i := range signatures {
			for _, symbol := range signatures[i].in(image) {
				addr := symbol.Start + image.Bias
				if !slices.ContainsFunc(all, func(e *entryPoint) bool { return e.addr == addr }) {
					all = append(all, &entryPoint{&signatures[i], addr, c.functionAt(addr), glibc && signatures[i].language == inC})
				}
			}
		}
	}
	if slices.ContainsFunc(all, func(e *entryPoint) bool { return e.name == "malloc" && !e.glibc }) { // which replaces glibc's
		all = slices.DeleteFunc(all, func(e *entryPoint) bool { return e.glibc })
	}
	c.allocator = &allocator{all}
	return c.allocator
}

// among returns the outermost entry point on a stack and the index of its frame, or nil.
func (a *allocator) among(frames []*frame) (*entryPoint, int) {
	for i, f := range slices.Backward(frames) {
		var found *entryPoint
		for _, e := range a.entries {
			if e.body.contains(f.pc) && (found == nil || e.body.ranges[0].Contains(f.pc)) {
				found = e
			}
		}
		if found != nil {
			return found, i
		}
	}
	return nil, 0
}

func (a *allocator) at(pc arch.Addr) *entryPoint {
	if i := slices.IndexFunc(a.entries, func(e *entryPoint) bool { return e.addr == pc }); i >= 0 {
		return a.entries[i]
	}
	return nil
}

// backToEntry goes to the start of the allocator's call in which the stack pointer was sp, or stays if it is there.
func (c *cursor) backToEntry(sp arch.Addr) error {
	heap := c.program().heap()
	if heap.at(c.regs.PC()) != nil && c.regs.SP() >= sp {
		return nil
	}
	var points []inferior.Breakpoint
	for _, e := range heap.entries {
		points = append(points, c.stopsIf(e.addr, func(regs *arch.Registers) bool { return regs.SP() >= sp }))
	}
	return c.runTo(c.backAlone, points)
}

// call is one of an allocator's.
type call struct {
	*entryPoint
	// at is its first instruction.
	at   place
	site Site
	// freed and block are 0 and empty if there are none. A block that was resized in place was not freed.
	freed arch.Addr
	block arch.Range
	// returned is where it ended, or else at.
	returned place
}

// describeCall needs a cursor at an entry point, and leaves it there.
func (c *cursor) describeCall() (*call, error) {
	entered := c.regs
	found := &call{entryPoint: c.program().heap().at(entered.PC()), at: c.place(), returned: c.place(), site: c.site()}
	if found.entryPoint == nil {
		return nil, errors.New("the allocator's call cannot be found")
	}
	if found.frees {
		found.freed = arch.Addr(entered.Rdi)
	}
	if found.size == nil {
		return found, nil
	}
	return found, c.peek(func() error {
		back := c.stopsIf(c.word(entered.SP()), func(regs *arch.Registers) bool { return regs.Rsp > entered.Rsp })
		if err := c.runTo(c.forwardAlone, []inferior.Breakpoint{back}); errors.Is(err, errInterrupted) {
			return err
		} else if err != nil { // it never returned
			return nil
		}
		start, size := arch.Addr(c.regs.Rax), found.size(&entered)
		if found.stores && int32(c.regs.Rax) == 0 {
			start = c.word(arch.Addr(entered.Rdi))
		} else if found.stores {
			start = 0
		}
		if start == found.freed || start == 0 && size > 0 {
			found.freed = 0
		}
		if start != 0 {
			found.block = arch.Span(start, size)
		}
		found.returned = c.place()
		return nil
	})
}

// callIn goes to the start of the call that an entry point's frame is of.
func (c *cursor) callIn(f *frame) (*call, error) {
	if err := c.backToEntry(f.regs.SP()); err != nil {
		return nil, err
	}
	return c.describeCall()
}

// isInResult reports whether an address is in the block that an entry point's frame is going to return.
func (c *cursor) isInResult(addr arch.Addr, f *frame) (inside bool) {
	_ = c.peek(func() error { // the next move says what has failed
		found, err := c.callIn(f)
		inside = err == nil && found.block.Contains(addr)
		return err
	})
	return inside
}

// exits lists where an entry point has a new block's address, and in which register. glibc's calloc ends with a jump to memset.
func (e *entryPoint) exits(yield func(arch.Addr, x86.Reg) bool) {
	for _, inst := range e.body.instructions {
		if inst.Flow == x86.Return && !yield(inst.addr, x86.RAX) || inst.leaves && e.glibc && e.fills && !yield(inst.addr, x86.RDI) {
			return
		}
	}
}

// aligned lists the returns of the functions that an entry point calls, where one that stores its result has that in rax.
func (c *code) aligned(e *entryPoint) (exits []arch.Addr) {
	for _, inst := range e.body.instructions {
		if target := inst.Target(inst.addr); inst.Flow == x86.Call && c.slotOf(target) == 0 {
			for addr := range (&entryPoint{signature: e.signature, body: c.functionAt(target)}).exits {
				exits = append(exits, addr)
			}
		}
	}
	return exits
}

// freesWrongly needs a cursor at the start of a call that frees. It reports whether the pointer is not known to be a live block's.
func (c *cursor) freesWrongly() (wrong bool) {
	pointer := arch.Addr(c.regs.Rdi)
	err := c.peek(func() error {
		last, err := c.lastCall([]arch.Addr{pointer}, false)
		wrong = err != nil || last.block.Start != pointer
		return nil
	})
	return wrong || err != nil
}
