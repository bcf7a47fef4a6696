package embedded

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
)

// A runner's process inherits two files.
const (
	// lockFD holds its first job's lock until the job or the process ends, however that is.
	lockFD = 3
	// lifelineFD is a socket that closes when the parent goes. It carries handoffs
	// one way. The other way, one byte takes a handoff and one more ends a job.
	lifelineFD = 4
)

// handoff is a further job, with the file that holds its lock.
type handoff struct {
	id   string
	lock *os.File
}

func newLifeline() (parent *net.UnixConn, child *os.File, err error) {
	// No other child may inherit an end, and macOS cannot say so in the same call.
	syscall.ForkLock.RLock()
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(ends[0])
		syscall.CloseOnExec(ends[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, err
	}
	ours, child := os.NewFile(uintptr(ends[0]), "lifeline"), os.NewFile(uintptr(ends[1]), "lifeline")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, nil, errors.Join(err, child.Close())
	}
	return conn.(*net.UnixConn), child, nil
}

// send reports whether the runner has taken the job. If not, it never will.
func (o handoff) send(lifeline *net.UnixConn) bool {
	_, _, err := lifeline.WriteMsgUnix([]byte(o.id), syscall.UnixRights(int(o.lock.Fd())), nil)
	return err == nil && answered(lifeline)
}

func answer(lifeline io.Writer) bool {
	_, err := lifeline.Write([]byte{1})
	return err == nil
}

func answered(lifeline io.Reader) bool {
	_, err := io.ReadFull(lifeline, make([]byte, 1))
	return err == nil
}

// receiveHandoffs passes on handoffs until the parent lets go, and then calls orphaned.
func receiveHandoffs(lifeline *os.File, orphaned func()) <-chan handoff {
	handoffs := make(chan handoff, 1)
	go func() {
		defer orphaned()
		conn, err := net.FileConn(lifeline)
		if err != nil {
			// A server that is older than this program gives a pipe.
			_, _ = io.Copy(io.Discard, lifeline)
			return
		}
		for id, rights := make([]byte, 256), make([]byte, syscall.CmsgSpace(4)); ; {
			n, size, _, _, err := conn.(*net.UnixConn).ReadMsgUnix(id, rights)
			if err != nil || n == 0 {
				return
			}
			messages, _ := syscall.ParseSocketControlMessage(rights[:size])
			if len(messages) != 1 {
				return
			}
			files, _ := syscall.ParseUnixRights(&messages[0])
			if len(files) != 1 {
				return
			}
			handoffs <- handoff{string(id[:n]), os.NewFile(uintptr(files[0]), "lock")}
		}
	}()
	return handoffs
}
