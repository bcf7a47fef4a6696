package process

import (
	"bufio"
	"errors"
	"io"
	"os"
	"sync"
)

// longestLine is the most output that is held back for want of a line's end.
const longestLine = 1 << 20

// output copies a program's pipes to their writers, until it is closed.
type output struct {
	pipes []pipe
	// done is closed when every pipe has ended.
	done chan struct{}

	mu     sync.Mutex
	closed bool
}

type pipe struct {
	reader, writer *os.File
	to             io.Writer
}

func (o *output) pipe(to io.Writer) (pipe, error) {
	reader, writer, err := os.Pipe()
	if err == nil {
		o.pipes = append(o.pipes, pipe{reader, writer, to})
	}
	return pipe{reader, writer, to}, err
}

func (o *output) start() {
	var copying sync.WaitGroup
	for _, p := range o.pipes {
		_ = p.writer.Close()
		copying.Go(func() { o.copy(p) })
	}
	go func() {
		copying.Wait()
		close(o.done)
	}()
}

func (o *output) copy(p pipe) {
	lines := bufio.NewReaderSize(p.reader, longestLine)
	for ended := false; !ended; {
		line, err := lines.ReadSlice('\n')
		if ended = err != nil && !errors.Is(err, bufio.ErrBufferFull); ended && len(line) > 0 {
			line = append(line, '\n')
		}
		o.mu.Lock()
		if !o.closed && len(line) > 0 {
			_, _ = p.to.Write(line)
		}
		o.mu.Unlock()
	}
}

func (o *output) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	for _, p := range o.pipes {
		_, _ = p.reader.Close(), p.writer.Close()
	}
}
