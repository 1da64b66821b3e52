package expr

// Field is a named value. Value is an int64, a uint64, an arch.Addr, a float64, a bool,
// a string of any bytes, a Word, a []any of these or a []Field.
type Field struct {
	Name  string
	Value any
}

// Word is text that is not a string of the target's: an enumerator, or why there is no value.
type Word string
