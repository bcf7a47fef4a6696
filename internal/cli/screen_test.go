package cli

import (
	"bytes"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
)

// terminal returns a pseudo-terminal's two ends.
func terminal(t *testing.T, columns uint16) (outside, inside *os.File) {
	t.Setenv("NO_COLOR", "")
	t.Setenv("TERM", "xterm")
	outside, inside, err := pty.Open()
	if err == nil {
		err = pty.Setsize(outside, &pty.Winsize{Cols: columns, Rows: 10})
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { outside.Close(); inside.Close() })
	return outside, inside
}

func TestLiveLinesMakeWayForOtherOutput(t *testing.T) {
	outside, inside := terminal(t, 11)
	out, errs := newScreens(inside, inside)
	out.Draw([]string{"one", "a line that is too long"})
	out.Draw([]string{"0123456789"})
	if err := pty.Setsize(outside, &pty.Winsize{Cols: 4, Rows: 10}); err != nil {
		t.Fatal(err)
	}
	errs.Linef("warning")
	out.Draw(nil)
	out.Linef("end")

	want := "one\x1b[K\r\na line th…\x1b[K\r\n\x1b[J" +
		"\r\x1b[2A0123456789\x1b[K\r\n\x1b[J" +
		"\r\x1b[3A\x1b[Jwarning\r\nend\r\n"
	var got []byte
	for buffer := make([]byte, 256); !bytes.HasSuffix(got, []byte("end\r\n")); {
		n, err := outside.Read(buffer)
		if got = append(got, buffer[:n]...); err != nil {
			t.Fatal(err)
		}
	}
	if string(got) != want {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestColumnsMeasureAsATerminalDoes(t *testing.T) {
	got := columns([][]string{{"東京", "", "x"}, {"\x1b[1ma\x1b[0m", "", "y"}, {"abcde"}})
	if want := "東京   x\n\x1b[1ma\x1b[0m      y\nabcde"; strings.Join(got, "\n") != want {
		t.Errorf("got %q", got)
	}
	if got := keepEnd("services/api/prod", 9); got != "…api/prod" {
		t.Errorf("keepEnd = %q", got)
	}
}

func TestAnUnfinishedLineIsNoAnswer(t *testing.T) {
	outside, inside := terminal(t, 80)
	k := newKeyboard(inside)
	if _, typed, err := k.Line(0); typed || err != nil {
		t.Fatalf("read %v, %v from silence", typed, err)
	}
	if _, err := outside.WriteString("no\nyes\x04\x04"); err != nil {
		t.Fatal(err)
	}
	var lines []string
	for {
		line, typed, err := k.Line(time.Second)
		if errors.Is(err, io.EOF) {
			break
		} else if typed {
			lines = append(lines, line)
		}
	}
	if len(lines) != 1 || lines[0] != "no" {
		t.Errorf("lines = %q", lines)
	}
	if newKeyboard(strings.NewReader("yes\n")).Attended() {
		t.Error("a pipe counts as a person")
	}
}
