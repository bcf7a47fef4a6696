package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/app/embedded"
	"github.com/stepform/stepform/internal/config/deployment"
)

const deploymentFile = "deployment.yaml"

func serveCommand(a *app) *cobra.Command {
	var file, address string
	var pair keyPair
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run a deployment on this machine",
		Long:  "Run the deployment that a deployment.yaml describes, with the embedded engine, until a signal.\nIt reloads that file when it changes.",
		Args:  takes(0),
		RunE:  func(cmd *cobra.Command, _ []string) error { return serve(cmd.Context(), a, file, address, &pair) },
	}
	cmd.Flags().StringVar(&file, "config", deploymentFile, "read the deployment from `FILE`")
	cmd.Flags().StringVar(&address, "listen", "127.0.0.1:8080", "listen on `ADDR`; port 0 picks a free one")
	cmd.Flags().StringVar(&pair.certFile, "tls-cert", "", "serve HTTPS with the PEM certificate chain in `FILE`")
	cmd.Flags().StringVar(&pair.keyFile, "tls-key", "", "read that certificate's key from `FILE`")
	return cmd
}

func serve(ctx context.Context, a *app, file, address string, pair *keyPair) error {
	if a.server != "" {
		return usagef("serve works on a data directory, and does not take --server")
	}
	secure, err := pair.config()
	if err != nil {
		return err
	}
	config, err := deployment.Load(file)
	if err != nil {
		return err
	}
	if secure != nil && strings.HasPrefix(config.URL, "http:") {
		return fmt.Errorf("the url in %s begins with http:, and --tls-cert serves https", file)
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return fmt.Errorf("--listen %s: %w", address, err)
	}
	defer listener.Close()
	url, source := "http://"+listener.Addr().String(), embedded.Source{File: file}
	if secure != nil {
		// The certificate is for the deployment's name, if it has one.
		source.URL = "https://" + embedded.Reachable(listener.Addr())
		config.URL = cmp.Or(config.URL, source.URL)
		url, listener = config.URL, tls.NewListener(listener, secure)
	}
	s := &session{app: a, signals: catchInterrupts(nil)}
	if s.host, err = a.openHost(slog.LevelInfo); err != nil {
		return err
	}
	s.host.Source = source
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ready := &readyListener{Listener: listener, ready: make(chan struct{})}
	served := make(chan error, 1)
	go func() { served <- s.host.Serve(ctx, ready, config) }()
	for accepting := ready.ready; !s.signals.abandoned; {
		select {
		case <-accepting:
			accepting = nil
			announce(ctx, s, url, config)
		case err := <-served:
			if errors.Is(err, context.Canceled) {
				err = nil
			}
			return errors.Join(err, s.close())
		case <-s.signals.arrived:
			if !s.leaving() && ctx.Err() == nil {
				a.errs.Linef("Stopping, once the running jobs have ended. Press Ctrl-C again to leave now.")
				cancel()
			}
		}
	}
	return errInterrupted
}

// readyListener tells when the server is past its own checks and takes calls.
type readyListener struct {
	net.Listener
	ready chan struct{}
	once  sync.Once
}

func (l *readyListener) Accept() (net.Conn, error) {
	l.once.Do(func() { close(l.ready) })
	return l.Listener.Accept()
}

// announce prints the document at once, since a script needs the port while the server runs.
func announce(ctx context.Context, s *session, url string, config *deployment.Config) {
	if len(config.Registry) > 0 && !strings.HasPrefix(config.URL, "https:") {
		s.warnf("the engines use a registry only over https: give --tls-cert and --tls-key, or a proxy's address as url")
	}
	var link api.ConsoleLink
	if config.Provider == nil {
		var err error
		if link, err = consoleLink(ctx, s, nil); err != nil {
			s.warnf("making a link to the console: %v", err)
		}
	}
	if s.printed = s.json; s.json {
		_ = writeJSON(s.out, struct {
			URL     string `json:"url"`
			Console string `json:"console,omitempty"`
		}{url, link.URL})
	}
	email := cmp.Or(lo.FirstOrEmpty(config.People).Email, "EMAIL")
	v := s.view()
	v.Linef("Serving at %s", v.Paint(toneStrong, url))
	if link.URL != "" {
		v.Linef("To open the console as %s, once, until %s:\n  %s", safe(link.Name), clock(link.Expires), safe(link.URL))
		v.Linef("For another link:\n  %s", safe(s.suggest("console", email)))
	}
	v.Linef("To use it from a shell:\n  export %s=$(%s)\n  export %s=%s", envToken, safe(s.suggest("token", email)), envServer, url)
}

// keyPair serves a certificate from files, and takes up a renewed one without a restart.
type keyPair struct {
	certFile, keyFile string
	current           atomic.Pointer[tls.Certificate]
}

// config is nil when neither file is given.
func (k *keyPair) config() (*tls.Config, error) {
	if k.certFile == "" && k.keyFile == "" {
		return nil, nil
	} else if k.certFile == "" || k.keyFile == "" {
		return nil, usagef("--tls-cert and --tls-key go together")
	}
	if _, err := k.get(nil); err != nil {
		return nil, fmt.Errorf("reading --tls-cert and --tls-key: %w", err)
	}
	return &tls.Config{GetCertificate: k.get, MinVersion: tls.VersionTLS12}, nil
}

// get keeps the last good pair while the files are halfway through being replaced.
func (k *keyPair) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if pair, err := tls.LoadX509KeyPair(k.certFile, k.keyFile); err == nil {
		k.current.Store(&pair)
	} else if k.current.Load() == nil {
		return nil, err
	}
	return k.current.Load(), nil
}
