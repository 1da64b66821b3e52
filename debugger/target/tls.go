package target

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/threadlocal"
	"github.com/backstep-dev/backstep/gdbstub"
)

// locals finds thread-local variables.
type locals struct{ table *processTable }

// WantedSymbols lists the symbols that LocalStorage would use, and does not have.
func (l locals) WantedSymbols(pid gdbstub.ID) []string {
	p, err := l.table.find(pid)
	if err != nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(threadlocal.Symbols), func(name string) bool { return p.symbols[name] != 0 })
}

// DefineSymbol takes the address of a wanted symbol.
func (l locals) DefineSymbol(pid gdbstub.ID, name string, addr arch.Addr) {
	if p, err := l.table.find(pid); err == nil && slices.Contains(threadlocal.Symbols, name) {
		p.symbols[name] = addr
	}
}

// LocalStorage returns a thread's block of a module's thread-local variables.
func (l locals) LocalStorage(thread gdbstub.Thread, linkMap arch.Addr) (arch.Addr, error) {
	return ask(l.table, thread.PID, func(p *process) (arch.Addr, error) {
		regs, err := p.Engine.Registers(p.tid(thread))
		if err != nil {
			return 0, err
		}
		r := p.reader()
		finder := threadlocal.Finder{Memory: r, ABI: r.arch().ABI, Symbols: p.symbols}
		return finder.Block(regs.ThreadPointer(), linkMap)
	})
}
