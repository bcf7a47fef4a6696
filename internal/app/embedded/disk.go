package embedded

import (
	"syscall"
	"time"

	"github.com/stepform/stepform/internal/store"
)

const (
	diskCheckEvery = 5 * time.Second
	// leastRoom is too little for a job to rely on.
	leastRoom = 1 << 20
)

// watchDisk says, until stop is called, when a job may be waiting for room.
// The job cannot say so itself, since its log is on that disk.
func (h *Host) watchDisk() (stop func()) {
	stopped := make(chan struct{})
	go func() {
		for wasFull := false; ; {
			select {
			case <-stopped:
				return
			case <-time.After(diskCheckEvery):
			}
			var disk syscall.Statfs_t
			full := syscall.Statfs(h.dir, &disk) == nil && disk.Blocks > 0 && disk.Bavail*uint64(disk.Bsize) < leastRoom
			if full && !wasFull {
				h.db.Logger().Error(store.NoRoom+", and the jobs that wait for it go on", "directory", h.dir)
			}
			wasFull = full
		}
	}()
	return func() { close(stopped) }
}
