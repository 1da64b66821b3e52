package trace

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/expr"
	"github.com/backstep-dev/backstep/debuginfo/suggest"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/stap"
)

const usdtPrefix = "usdt:"

var (
	usdtPattern = regexp.MustCompile(`^(?:([^:]+):)?usdt:([^:].*)$`)
	// argumentPattern passes over string literals. gdb's names count from 0.
	argumentPattern = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\$(arg|_probe_arg)(\d+)\b`)
)

// parseUSDT takes [[OBJECT:]PROVIDER:]NAME, or as bpftrace does PATH:NAME.
func parseUSDT(object, text string) (location, error) {
	parts := strings.Split(text, ":")
	if len(parts) == 3 || len(parts) == 2 && strings.Contains(parts[0], "/") {
		object, parts = cmp.Or(object, parts[0]), parts[1:]
	}
	if len(parts) == 1 {
		parts = []string{"*", parts[0]}
	}
	l := location{object: object, usdt: strings.Join(parts, ":")}
	if _, err := path.Match(l.usdt, ""); err != nil || len(parts) != 2 || strings.Contains(text, "%") {
		return l, errors.New("a USDT probe is usdt:PROVIDER:NAME or usdt:NAME")
	}
	return l, nil
}

func staticName(probe *symbols.StaticProbe) string { return probe.Provider + ":" + probe.Name }

func (pr *probe) staticSpots(image symbols.Image) (spots []spot) {
	for _, static := range image.StaticProbes() {
		// DTrace writes a dash for two underscores.
		if ok, _ := path.Match(strings.ReplaceAll(pr.usdt, "-", "__"), strings.ReplaceAll(staticName(&static), "-", "__")); ok {
			at := spot{image: image, scope: image.ScopeAt(static.PC), static: &static}
			if strings.ContainsAny(pr.What[strings.LastIndex(pr.What, "usdt")+1:], "*?[") {
				at.match = usdtPrefix + staticName(&static)
			}
			spots = append(spots, at)
		}
	}
	return spots
}

func whyNoStaticProbe(pr *probe, images []symbols.Image) error {
	var names []string
	for _, image := range images {
		for _, static := range image.StaticProbes() {
			names = append(names, staticName(&static))
		}
	}
	wanted := strings.TrimPrefix(pr.usdt, "*:")
	return fmt.Errorf("%v: there is no USDT probe %s%s; --list -b 'usdt:*' shows the %d that there are",
		pr, wanted, suggest.Hint(wanted, slices.Values(names)), len(names))
}

// defaultValues are a USDT probe's arguments, unless something else is to be shown.
func (s *site) defaultValues() (texts []string) {
	if s.static != nil && len(s.probe.Values) == 0 {
		for i := range s.static.Arguments {
			texts = append(texts, fmt.Sprint("$arg", i+1))
		}
	}
	return texts
}

// compileOne lets $arg1 and so on stand for a USDT probe's own arguments.
func (s *site) compileOne(text string, env expr.Env) (*expr.Expr, error) {
	if s.static == nil {
		return expr.Compile(text, env)
	}
	var failure error
	rewritten := argumentPattern.ReplaceAllStringFunc(text, func(name string) string {
		parts := argumentPattern.FindStringSubmatch(name)
		if parts[1] == "" {
			return name
		}
		n, _ := strconv.Atoi(parts[2]) // too large is out of range too
		if parts[1] == "arg" {
			n--
		}
		operand, err := s.staticArgument(n)
		if err != nil {
			failure = fmt.Errorf("%s is %w: %w", name, expr.ErrUnknownName, err)
		}
		return operand
	})
	if failure != nil {
		return nil, failure
	}
	compiled, err := expr.Compile(rewritten, env)
	if err == nil {
		compiled.Text = text
	}
	return compiled, err
}

func (s *site) staticArgument(n int) (string, error) {
	if n < 0 || n >= len(s.static.Arguments) {
		return "", fmt.Errorf("the probe has %d arguments", len(s.static.Arguments))
	}
	return stap.Expression(s.static.Arguments[n], s.image.ABI, func(name string) (arch.Addr, bool) {
		if symbol := s.image.Symbol(name); symbol != nil {
			return symbol.Start + s.image.Bias, true
		}
		return 0, false
	})
}

func (s *site) hasSemaphore() bool { return s.static != nil && s.static.Semaphore != 0 }

// raiseSemaphore does for a trap what the kernel does for a uprobe.
func (p *process) raiseSemaphore(s *site) error {
	if !s.hasSemaphore() {
		return nil
	}
	if p.session.recording != nil {
		p.session.warn("%v: the probe has a semaphore, so the recorded run may have passed it by", s.probe)
		return nil
	}
	addr := s.static.Semaphore + s.image.Bias
	if _, raised := p.semaphores[addr]; raised {
		return nil
	}
	err := p.addToSemaphore(addr, 1)
	if err == nil {
		p.semaphores[addr] = s.image
	}
	return err
}

func (p *process) addToSemaphore(addr arch.Addr, change int) error {
	var count [2]byte
	if _, err := p.Engine.ReadMemory(addr, count[:]); err != nil {
		return err
	}
	binary.LittleEndian.PutUint16(count[:], uint16(max(0, int(binary.LittleEndian.Uint16(count[:]))+change)))
	return p.Engine.WriteMemory(addr, count[:])
}

// lowerSemaphores pauses the process. It looks at the mappings again, since an exec may be unheard of yet.
func (p *process) lowerSemaphores() error {
	if len(p.semaphores) == 0 {
		return nil
	}
	if err := p.Pause(); err != nil {
		return err
	}
	return p.session.locked(func() (err error) {
		if len(p.Engine.Threads()) == 0 || p.readSpace(p.memory()) != nil {
			return nil // it has ended
		}
		for addr, image := range p.semaphores {
			if slices.Contains(p.space.Images, image) {
				err = errors.Join(err, p.addToSemaphore(addr, -1))
			}
		}
		return err
	})
}
