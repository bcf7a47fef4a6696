package sqlite

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"
)

const (
	wakeupFile   = "ring"
	pollInterval = 500 * time.Millisecond
)

// Wake wakes every listener on dir. It reports nothing, because the change
// that it announces has already happened.
func Wake(dir string) {
	// The file is overwritten in place, which works on a full disk.
	file, err := os.OpenFile(filepath.Join(dir, wakeupFile), os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil && os.MkdirAll(dir, 0o700) == nil {
		file, err = os.OpenFile(filepath.Join(dir, wakeupFile), os.O_CREATE|os.O_WRONLY, 0o600)
	}
	if err != nil {
		return
	}
	defer file.Close()
	_, _ = file.WriteString(rand.Text())
}

// Listener hears the wakeups on one directory. Goroutines may share it.
//
// A wakeup carries no message, and wakeups may merge or be heard twice. A waiter
// takes the channel, then checks its condition, then blocks.
type Listener struct {
	dir    string
	stop   context.CancelFunc
	closed chan struct{}

	mu   sync.Mutex
	next chan struct{}
}

// Listen starts listening on dir, creating it if need be. When the system
// has no watcher to spare, the listener polls twice a second instead.
func Listen(dir string) (*Listener, error) {
	return listen(dir, fsnotify.NewWatcher)
}

func listen(dir string, newWatcher func() (*fsnotify.Watcher, error)) (*Listener, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("listening for other processes: %w", err)
	}
	ctx, stop := context.WithCancel(context.Background())
	l := &Listener{dir: filepath.Clean(dir), stop: stop, closed: make(chan struct{}), next: make(chan struct{})}
	watcher, err := newWatcher()
	if err == nil {
		if err = watcher.Add(l.dir); err != nil {
			watcher.Close()
		}
	}
	stamp := l.stamp()
	go func() {
		defer close(l.closed)
		if err == nil {
			l.watch(ctx, watcher)
		}
		l.poll(ctx, stamp)
	}()
	return l, nil
}

// Wait returns a channel that is closed at the next wakeup, by any process.
func (l *Listener) Wait() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.next
}

// Close stops listening. It wakes nobody.
func (l *Listener) Close() error {
	l.stop()
	<-l.closed
	return nil
}

func (l *Listener) wake() {
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.next)
	l.next = make(chan struct{})
}

// watch returns when the listener closes, or the watch is lost with its directory.
func (l *Listener) watch(ctx context.Context, watcher *fsnotify.Watcher) {
	defer watcher.Close()
	for {
		select {
		case <-ctx.Done():
			return
		case event, ok := <-watcher.Events:
			if !ok || event.Name == l.dir && event.Has(fsnotify.Remove|fsnotify.Rename) {
				return
			}
		case <-watcher.Errors: // An overflow may hide a wakeup.
		}
		l.wake()
	}
}

func (l *Listener) poll(ctx context.Context, last []byte) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pollInterval):
		}
		if stamp := l.stamp(); !bytes.Equal(stamp, last) {
			last = stamp
			l.wake()
		}
	}
}

func (l *Listener) stamp() []byte {
	stamp, _ := os.ReadFile(filepath.Join(l.dir, wakeupFile))
	return stamp
}
