package ptrace

// Borrow announces that a thread is about to make system calls that are not its program's.
// The function that it returns announces their end.
func (t *Tracer) Borrow(tid TID) (giveBack func()) {
	if t.OnBorrow == nil {
		return func() {}
	}
	return t.OnBorrow(tid)
}
