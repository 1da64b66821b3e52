package syscalls

// MayWrite reports whether a call can write to memory, with some arguments or other.
func (a *ABI) MayWrite(number uint64) bool {
	rows := a.rows()
	if uint32(number) >= uint32(len(rows)) {
		return true
	}
	row := &rows[uint32(number)]
	return row.Kind == Compared || row.Kind == Clones || len(row.outputs) > 0
}
