package clock

import (
	"testing"
)

func TestString(t *testing.T) {
	if got := Time(12_000_000_345).String(); got != "12.000000345" {
		t.Error(got)
	}
}
