package output_test

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"testing"

	"github.com/backstep-dev/backstep/linux/output"
	"github.com/backstep-dev/backstep/test/testenv"
)

func TestUnreadLogCountsWhatItLoses(t *testing.T) {
	const count = 6000
	reader, writer, err := os.Pipe()
	testenv.Must(t, err)
	log := output.NewLog(writer)
	log.NeverWait()
	for range count {
		_, err := fmt.Fprintf(log, "%999s\n", "message")
		testenv.Must(t, err)
	}
	go func() {
		log.Flush()
		_ = writer.Close() // the reader would show a failure
	}()
	text, err := io.ReadAll(reader)
	testenv.Must(t, err)
	lost := count - bytes.Count(text, []byte("message\n"))
	if !bytes.Contains(text, fmt.Appendf(nil, "\nbackstep: %d messages were lost", lost)) {
		t.Errorf("%d were lost, and the log ends with %q", lost, text[len(text)-100:])
	}
}
