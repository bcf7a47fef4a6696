package service

import (
	"context"

	"github.com/stepform/stepform/internal/broker"
	"github.com/stepform/stepform/internal/run"
)

func (s *Service) forgePart() part { return part{} }

// Landed is the pipeline's Landed. It needs only Pipeline and Secrets.
func (s *Service) Landed(context.Context, string, string, string) ([]run.Change, error) {
	return nil, nil
}

// Equip gives a broker its Git credentials. It needs only Pipeline and Secrets.
func (s *Service) Equip(*broker.Broker) {}
