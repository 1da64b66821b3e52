package armtest

import (
	"testing"

	"github.com/backstep-dev/backstep/test/armguest"
)

func TestMain(m *testing.M) { armguest.Main(m) }
