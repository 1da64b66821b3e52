package recorder

// Verdict is what the replay of a part to its end has proved.
type Verdict struct {
	Begin, End Position
	// Checked is how far memory and vector registers were compared. The general registers were all the way.
	Checked Position
}
