package service

import (
	"net/http"

	"github.com/stepform/stepform/internal/api"
)

func (s *Service) webPart() part {
	return part{routes: map[string]http.Handler{
		"/": &api.Server{Pipeline: s.Pipeline, Authenticate: s.Authenticate, Checks: s.Checks},
	}}
}
