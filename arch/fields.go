package arch

import "fmt"

// Extent is a VectorField that is simply some bytes of the state.
type Extent struct{ Offset, Size int }

// Read implements VectorField.
func (e Extent) Read(value []byte, state ExtraRegisters) bool {
	return e.Offset+e.Size <= len(state) && copy(value, state[e.Offset:][:e.Size]) == e.Size
}

// Write implements VectorField.
func (e Extent) Write(value []byte, state ExtraRegisters) { copy(state[e.Offset:][:e.Size], value) }

// FlagsXML defines a type of 32 flags, which have these names by bit.
func FlagsXML(id string, bits []string) string {
	xml := fmt.Sprintf(`<flags id="%s" size="4">`, id)
	for bit, name := range bits {
		if name != "" {
			xml += fmt.Sprintf(`<field name="%s" start="%d" end="%[2]d"/>`, name, bit)
		}
	}
	return xml + "</flags>"
}
