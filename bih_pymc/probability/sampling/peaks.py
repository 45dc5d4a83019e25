"""TRANSITIONAL."""

from bih_pymc.probability.density import Density


class Peaked(Density):
    resolution, has_draws = 0.01, False
    climb = Density.find_mode

    def _settle(self):
        return self.gradient(self.mode[None])[0]

    def gradient_at_mode(self):
        return self._settle()

    def draw_points(self, rng, size):
        return self.start(rng, size) if hasattr(self, "start") else super().draw_points(rng, size)

    def log_density_and_gradient(self, points, cotangent):
        return self.density(points, cotangent)
