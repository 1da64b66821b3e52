package ptrace

import "slices"

// Borrow announces that a thread is about to make system calls that are not its program's.
// The function that it returns announces their end.
func (t *Tracer) Borrow(tid TID) (giveBack func()) {
	giveBack = func() {}
	for _, hook := range t.borrowHooks {
		earlier, own := giveBack, (*hook)(tid)
		giveBack = func() {
			own()
			earlier()
		}
	}
	return giveBack
}

// OnBorrow has Borrow call a hook, until remove is called.
func (t *Tracer) OnBorrow(hook func(TID) (giveBack func())) (remove func()) {
	t.borrowHooks = append(t.borrowHooks, &hook)
	return func() {
		t.borrowHooks = slices.DeleteFunc(t.borrowHooks, func(other *func(TID) func()) bool { return other == &hook })
	}
}
