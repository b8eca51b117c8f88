# BMIQ from its definition, on every probe, with RPMM's EM and R's own densities and quantiles.
# Run in this folder, with RPMM installed: Rscript bmiq.R
three_states <- function(betas, cuts) {
  start <- diag(3)[findInterval(betas, cuts, left.open = TRUE) + 1, ]
  fit <- RPMM::blc(matrix(betas), start, maxiter = 5, tol = 0.001, verbose = FALSE)
  state <- max.col(fit$w, "first")
  fit$cuts <- sapply(1:2, function(s) (max(betas[state == s]) + min(betas[state == s + 1])) / 2)
  fit
}
peak <- function(betas) with(density(betas), x[which.max(y)])

bmiq <- function(betas, design) {
  one <- betas[design == 1]
  two <- betas[design == 2]
  to <- three_states(one, c(0.2, 0.75))
  shift <- c(
    peak(two[two < 0.4]) - peak(one[one < to$cuts[1]]),
    peak(two[two > 0.6]) - peak(one[one > to$cuts[2]])
  )
  from <- three_states(two, to$cuts + shift)
  carry <- function(x, s, lower) {
    p <- pbeta(x, from$a[s], from$b[s], lower.tail = lower)
    qbeta(p, to$a[s], to$b[s], lower.tail = lower)
  }
  low <- two < from$cuts[1]
  high <- two > max(from$cuts[2], from$mu[3])
  rest <- !low & !high
  new <- two
  new[low] <- carry(two[low], 1, TRUE)
  new[high] <- carry(two[high], 3, FALSE)
  ends <- c(
    max(new[low]) + min(two[rest]) - max(two[low]),
    min(new[high]) + max(two[rest]) - min(two[high])
  )
  new[rest] <- approx(range(two[rest]), ends, two[rest])$y
  replace(betas, design == 2, new)
}

if (sys.nframe() == 0) {
  set.seed(2)
  design <- rep(1:2, c(1200, 2800))
  draw <- function(n, shares, a, b) {
    state <- sample(3, n, TRUE, shares)
    round(rbeta(n, a[state], b[state]), 5)
  }
  betas <- cbind(
    c(draw(1200, c(.6, .15, .25), c(2, 3, 25), c(40, 3, 2)), draw(2800, c(.3, .25, .45), c(4, 5, 22), c(30, 5, 5))),
    c(draw(1200, c(.5, .3, .2), c(3, 4, 18), c(30, 5, 2)), draw(2800, c(.2, .45, .35), c(5, 6, 25), c(25, 6, 7)))
  )
  table <- cbind(design, betas, round(apply(betas, 2, bmiq, design), 6))
  write.table(table, gzfile("bmiq.tsv.gz"), sep = "\t", row.names = FALSE, col.names = FALSE)
}
